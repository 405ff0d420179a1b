//! The tmpfs mounts: plain, filled with what they cover, or holding the cgroup hierarchies.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use rustix::fs::{self, AtFlags, Dir, FileType, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, move_mount};

use super::filesystems::make_virtual;
use super::mounts::{mount_point, park};
use crate::cgroup::{Hierarchy, TOP};
use crate::config::mount_options::{Attributes, MountOptions};
use crate::config::text::ContainerPath;
use crate::plan::root::MountPlan;
use crate::process::root::{Entry, Root};
use crate::sys;
use crate::sys::mount::Depth;

/// Deep enough for any real tree, and shallow enough for the stack and the descriptors.
const MAX_COPY_DEPTH: u32 = 200;

pub fn attach(
    root: &Root,
    destination: &ContainerPath,
    source: &str,
    options: &MountOptions,
    label: &str,
) -> Result<OwnedFd> {
    let mut data = options.data.clone();
    // As under runc, it takes the mode of a directory that the image has there.
    if !data.iter().any(|option| option.starts_with("mode="))
        && let Ok(covered) = root.find(&**destination).and_then(fs::fstat)
    {
        data.insert(0, format!("mode={:o}", covered.st_mode & 0o7777));
    }
    let point = mount_point(root, destination, Entry::Directory)?;
    let mount = make_virtual("tmpfs", source, options.attributes.writable(), &data, label)?;
    if options.copy_up {
        copy_tree(&point, &mount, MAX_COPY_DEPTH).context("tmpcopyup")?;
    }
    sys::mount::attach(&mount, point)?;
    Ok(mount)
}

pub fn attach_cgroups(
    root: &Root,
    plan: &MountPlan,
    hosts: &OwnedFd,
    hierarchies: &[Hierarchy],
    label: &str,
) -> Result<OwnedFd> {
    let options = MountOptions { data: vec!["mode=755".into()], ..plan.options.clone() };
    let top = attach(root, &plan.destination, "tmpfs", &options, label)?;
    park(hosts)?;
    for Hierarchy { name, dir, .. } in hierarchies {
        let own = sys::mount::clone(hosts, dir.strip_prefix(TOP)?, Depth::Recursive)
            .with_context(|| format!("bind {dir:?}"))?;
        fs::mkdirat(&top, name, Mode::from_raw_mode(0o755))?;
        move_mount(own, "", &top, name, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        for controller in name.split(',').filter(|controller| *controller != name) {
            fs::symlinkat(name, &top, controller)?;
        }
    }
    Ok(top)
}

/// An empty, read-only directory.
pub fn empty(source: &str, label: &str) -> Result<OwnedFd> {
    let attributes = Attributes { set: libc::MOUNT_ATTR_RDONLY, clear: 0 };
    make_virtual("tmpfs", source, attributes, &["ro".into()], label)
}

fn open(
    dir: impl AsFd,
    name: impl rustix::path::Arg,
    flags: OFlags,
) -> rustix::io::Result<OwnedFd> {
    fs::openat(dir, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// Follows no symlink, so the image cannot lead the copy out of its directory.
fn copy_tree(from: &OwnedFd, to: &OwnedFd, depth_left: u32) -> Result<()> {
    ensure!(depth_left > 0, "nested more than {MAX_COPY_DEPTH} deep");
    for entry in Dir::new(open(from, ".", OFlags::RDONLY | OFlags::DIRECTORY)?)? {
        let entry = entry?;
        let name = entry.file_name();
        if name != c"." && name != c".." {
            copy_entry(from, to, name, depth_left).with_context(|| format!("{name:?}"))?;
        }
    }
    Ok(())
}

fn copy_entry(from: &OwnedFd, to: &OwnedFd, name: &std::ffi::CStr, depth_left: u32) -> Result<()> {
    let status = fs::statat(from, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let (kind, mode) =
        (FileType::from_raw_mode(status.st_mode), Mode::from_raw_mode(status.st_mode));
    match kind {
        FileType::Directory => {
            fs::mkdirat(to, name, mode)?;
            let [from, to] =
                [from, to].map(|dir| open(dir, name, OFlags::PATH | OFlags::DIRECTORY));
            copy_tree(&from?, &to?, depth_left - 1)?;
        }
        FileType::RegularFile => {
            let original = File::from(open(from, name, OFlags::RDONLY | OFlags::NONBLOCK)?);
            fs::mknodat(to, name, kind, mode - Mode::SUID - Mode::SGID, 0)?;
            let mut copy = File::from(open(to, name, OFlags::WRONLY)?);
            std::io::copy(&mut std::io::Read::take(original, status.st_size as u64), &mut copy)?;
        }
        FileType::Symlink => fs::symlinkat(fs::readlinkat(from, name, [])?, to, name)?,
        _ => fs::mknodat(to, name, kind, mode, status.st_rdev)?,
    }
    let (uid, gid) = (Uid::from_raw(status.st_uid), Gid::from_raw(status.st_gid));
    match fs::chownat(to, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW) {
        // An owner that the user namespace does not have; its setuid bit must not pass to root.
        Err(Errno::INVAL) => return Ok(()),
        result => result?,
    }
    if kind != FileType::Symlink {
        // Again, since a change of owner clears the setuid and setgid bits.
        fs::chmodat(to, name, mode, AtFlags::empty())?;
    }
    Ok(())
}
