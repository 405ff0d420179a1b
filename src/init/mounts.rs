//! Attaching one mount inside the root, by descriptor.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{self, AtFlags, FileType, OFlags, PROC_SUPER_MAGIC, StatxFlags};
use rustix::io::Errno;
use rustix::mount::{FsPickFlags, fsconfig_reconfigure, fspick};

use super::sources::Source;
use super::{filesystems, tmpfs};
use crate::bwrap::scaffold;
use crate::config::mount::may_cover_proc;
use crate::config::mount_options::{Attributes, MountOptions};
use crate::config::text::ContainerPath;
use crate::plan::root::{MountPlan, Origin};
use crate::process::root::{Entry, Root, file_type};
use crate::sys;
use crate::sys::mount::Depth;

/// Returns the new mount. A tmpfs is still writable, so that later mounts can go inside it.
pub fn attach(
    root: &Root,
    plan: &MountPlan,
    source: Option<Source>,
    label: &str,
) -> Result<OwnedFd> {
    let MountPlan { destination, origin, options } = plan;
    let mount = match (origin, source) {
        (Origin::Scaffold(path), _) => {
            let depth = options.bind.unwrap_or(Depth::Top);
            let tree = scaffold::open(path).and_then(|source| sys::mount::clone(source, "", depth));
            attach_bind(root, plan, tree.context("bind its source")?)?
        }
        (Origin::Host { .. }, Some(Source::Mount(tree))) => attach_bind(root, plan, tree)?,
        (Origin::Tmpfs { source }, _) => tmpfs::attach(root, destination, source, options, label)?,
        (Origin::Remount, _) => remount(root.find(&**destination)?, options)?,
        (_, Some(Source::Hierarchies(all, own))) => {
            tmpfs::attach_cgroups(root, plan, &all, &own, label)?
        }
        (_, Some(Source::Mount(early))) => {
            let copy =
                park(&early).and_then(|()| sys::mount::clone(early, "", Depth::Recursive))?;
            attach_file_system(root, plan, copy)?
        }
        (Origin::FileSystem { fs_type, source }, None) => {
            let mount = filesystems::make_labelled(fs_type, source, options, label)?;
            attach_file_system(root, plan, mount)?
        }
        (_, None) => bail!("its source was not prepared"),
    };
    for propagation in &options.propagation {
        sys::mount::change(&mount, propagation.depth, propagation.sharing.change())?;
    }
    if !options.recursive_attributes.is_empty() {
        sys::mount::change(&mount, Depth::Recursive, options.recursive_attributes.change())?;
    }
    Ok(mount)
}

/// Makes a mount that was made early fit to be copied, which before Linux 6.15 only an attached one
/// is. It goes with the scaffold. The container gets a copy, because since 6.8 the mount table is
/// sorted by age, and its readers take that for the order of mounting.
pub fn park(mount: &OwnedFd) -> rustix::io::Result<()> {
    sys::mount::attach(mount, scaffold::open(scaffold::SPARE.as_ref())?)
}

/// Finds or creates the destination, wherever in the root its symlinks lead.
pub fn mount_point(root: &Root, destination: &ContainerPath, entry: Entry) -> Result<OwnedFd> {
    let point = root.find_or_create(destination, entry).context("make the mount point")?;
    let in_proc = fs::fstatfs(&point)?.f_type == PROC_SUPER_MAGIC;
    let as_written = || root.open_without_symlinks(destination).is_ok();
    ensure!(
        !in_proc || may_cover_proc(destination) && as_written(),
        "cannot be mounted because it is inside /proc"
    );
    // Whatever covered the root would escape the masks, which are applied beneath it.
    ensure!(identity(&point)? != identity(root)?, "leads to the container's root");
    match (file_type(&point)?, entry) {
        (FileType::Directory, Entry::File) => bail!("is a directory, but its source is not"),
        (FileType::Directory, _) | (_, Entry::File) => Ok(point),
        _ => Err(Errno::NOTDIR.into()),
    }
}

/// Which mount a file is on, and which file it is.
pub fn identity(file: impl AsFd) -> rustix::io::Result<(u64, u64)> {
    let status = fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID | StatxFlags::INO)?;
    Ok((status.stx_mnt_id, status.stx_ino))
}

fn attach_file_system(root: &Root, plan: &MountPlan, mount: OwnedFd) -> Result<OwnedFd> {
    if plan.shows_kernel() {
        refuse_symlink(root, &plan.destination)?;
    }
    sys::mount::attach(&mount, mount_point(root, &plan.destination, Entry::Directory)?)?;
    Ok(mount)
}

fn attach_bind(root: &Root, plan: &MountPlan, tree: OwnedFd) -> Result<OwnedFd> {
    set_attributes(&tree, plan.options.attributes)?;
    let entry =
        if file_type(&tree)? == FileType::Directory { Entry::Directory } else { Entry::File };
    sys::mount::attach(&tree, mount_point(root, &plan.destination, entry)?)?;
    Ok(tree)
}

/// A bind with no attribute among its options keeps those of its source.
fn set_attributes(mount: &OwnedFd, attributes: Attributes) -> Result<()> {
    let set = |attributes: Attributes| sys::mount::change(mount, Depth::Top, attributes.change());
    if attributes.is_empty() {
        return Ok(());
    }
    match set(attributes.and_no_others()) {
        // A user namespace cannot lift the restrictions that it was handed.
        Err(Errno::PERM) => set(attributes).context("change flags that are locked on the source"),
        result => Ok(result?),
    }
}

fn remount(mount: OwnedFd, options: &MountOptions) -> Result<OwnedFd> {
    set_attributes(&mount, options.attributes)?;
    if options.bind.is_none() && !options.data.is_empty() {
        let context =
            fspick(&mount, "", FsPickFlags::FSPICK_CLOEXEC | FsPickFlags::FSPICK_EMPTY_PATH)?;
        options.data.iter().try_for_each(|option| filesystems::configure(&context, option))?;
        fsconfig_reconfigure(&context)?;
    }
    Ok(mount)
}

fn refuse_symlink(root: &Root, destination: &ContainerPath) -> Result<()> {
    let found = root.open(&**destination, OFlags::PATH | OFlags::NOFOLLOW).and_then(file_type);
    ensure!(found != Ok(FileType::Symlink), "must be mounted on an ordinary directory");
    Ok(())
}
