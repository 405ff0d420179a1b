//! Making mounts that are attached nowhere yet.

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use rustix::fs::{CWD, Mode, OFlags, XattrFlags};
use rustix::io::Errno;
use rustix::mount::{self as kernel, FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags};

use crate::config::ids::maps_container_id;
use crate::config::mount_options::{Attributes, MountOptions, Sharing};
use crate::config::namespaces::Kind;
use crate::host::procfs::Procfs;
use crate::plan::Plan;
use crate::plan::root::Origin;
use crate::process::credentials::Ids;
use crate::process::namespaces;
use crate::sys;
use crate::sys::mount::{Change, Depth};

/// The kernel's own, whose options are short and name no path.
fn is_virtual(fs_type: &str) -> bool {
    matches!(fs_type, "proc" | "sysfs" | "devpts" | "mqueue" | "cgroup2")
}

/// Whether a file system must be made while the host's is in view. Most take paths on the host, and
/// a user namespace gets a new proc or sysfs only where it can see a whole one already.
pub fn needs_host(fs_type: &str, plan: &Plan) -> bool {
    !is_virtual(fs_type) || !plan.real_root
}

pub fn is_on_disk(fs_type: &str, source: &str) -> bool {
    let is_disk = |file: std::fs::Metadata| file.file_type().is_block_device();
    !is_virtual(fs_type) && std::fs::metadata(source).is_ok_and(is_disk)
}

/// Whether init must have a mount namespace of its own to make the plan's file systems in.
pub fn need_mount_namespace(plan: &Plan) -> bool {
    plan.namespaces.has_inner_user()
        || plan.root.mounts.iter().any(|mount| {
            matches!(&mount.origin, Origin::FileSystem { fs_type, .. } if !is_virtual(fs_type))
        })
}

pub fn make_mount_namespace() -> Result<()> {
    namespaces::make(Kind::Mount)?;
    let root = crate::process::root::Root::current()?;
    Ok(sys::mount::change(root, Depth::Recursive, Sharing::Slave.change())?)
}

/// For a file system that `needs_host`.
pub fn make_on_host(
    fs_type: &str,
    source: &str,
    options: &MountOptions,
    plan: &Plan,
    ids: &Ids,
) -> Result<OwnedFd> {
    if !is_virtual(fs_type) {
        return make_with_paths(fs_type, source, options, plan);
    }
    let mut options = options.clone();
    if fs_type == "devpts" {
        // Every engine asks for the group tty, which one mapped id does not have.
        let gid = |option: &str| option.strip_prefix("gid=")?.parse().ok();
        let is_mapped = |gid| maps_container_id(&ids.maps.gid, gid);
        options.data.retain(|option| gid(option).is_none_or(is_mapped));
    }
    make_labelled(fs_type, source, &options, &plan.root.mount_label).or_else(|error| {
        let is_refused = error.downcast_ref() == Some(&Errno::PERM);
        let borrowed = is_refused.then(|| borrow_from_host(fs_type, options.attributes, plan));
        borrowed.flatten().unwrap_or(Err(error))
    })
}

/// One of the kernel's own file systems, with the label if it takes one.
pub fn make_labelled(
    fs_type: &str,
    source: &str,
    options: &MountOptions,
    label: &str,
) -> Result<OwnedFd> {
    let as_option = if fs_type == "devpts" { label } else { "" };
    let mount = make_virtual(fs_type, source, options.attributes, &options.data, as_option)?;
    if fs_type == "mqueue" && !label.is_empty() {
        label_top(&mount, label).context("linux.mountLabel")?;
    }
    Ok(mount)
}

/// A user namespace cannot mount the file system of a namespace that it does not own. The host's
/// own mount of that shows the same.
fn borrow_from_host(fs_type: &str, attributes: Attributes, plan: &Plan) -> Option<Result<OwnedFd>> {
    let (path, attributes) = match fs_type {
        "sysfs" => ("/sys", attributes.set | libc::MOUNT_ATTR_RDONLY),
        "proc" if !plan.namespaces.has(Kind::Pid) => ("/proc", attributes.set),
        "proc" => {
            return Some(Err(anyhow!(Errno::PERM).context(
                "a new proc needs the host's /proc to be unmasked \
                 (under docker: --security-opt systempaths=unconfined)",
            )));
        }
        "mqueue" if !plan.namespaces.has(Kind::Ipc) => ("/dev/mqueue", attributes.set),
        _ => return None,
    };
    // The host's access-time mode is locked.
    let set = attributes & !(libc::MOUNT_ATTR__ATIME | libc::MOUNT_ATTR_NODIRATIME);
    let mount =
        clone_from_host(path.as_ref(), Depth::Recursive, Change { set, ..Change::default() });
    Some(mount.with_context(|| format!("bind the host's {path}")))
}

/// A bind of a host path, from which no mount can propagate back.
pub fn clone_from_host(path: &Path, depth: Depth, change: Change) -> rustix::io::Result<OwnedFd> {
    let mount = sys::mount::clone(CWD, path, depth)?;
    let change = Change { propagation: Sharing::Slave as u64, ..change };
    sys::mount::change(&mount, depth, change).map(|()| mount)
}

pub fn make_virtual(
    fs_type: &str,
    source: &str,
    attributes: Attributes,
    data: &[String],
    label: &str,
) -> Result<OwnedFd> {
    let context = kernel::fsopen(fs_type, FsOpenFlags::FSOPEN_CLOEXEC)?;
    kernel::fsconfig_set_string(
        &context,
        "source",
        if source.is_empty() { fs_type } else { source },
    )?;
    for option in data {
        configure(&context, option).with_context(|| format!("option {option:?}"))?;
    }
    if needs_label(label, data) {
        kernel::fsconfig_set_string(&context, "context", label).context("linux.mountLabel")?;
    }
    kernel::fsconfig_create(&context)?;
    let attributes = MountAttrFlags::from_bits_retain(attributes.set as u32);
    Ok(kernel::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
}

/// As mount(2) reads it: an item may hold several options, unless its commas are part of a value.
pub fn configure(context: &OwnedFd, item: &str) -> rustix::io::Result<()> {
    let whole = item.contains('"') || item.starts_with("mpol=");
    item.split(|c| c == ',' && !whole).try_for_each(|option| match option.split_once('=') {
        Some((key, value)) => kernel::fsconfig_set_string(context, key, value.trim_matches('"')),
        None => kernel::fsconfig_set_flag(context, option),
    })
}

/// Through mount(2), since fsconfig(2) takes no value of 256 bytes, and an overlay's are longer.
pub fn make_with_paths(
    fs_type: &str,
    source: &str,
    options: &MountOptions,
    plan: &Plan,
) -> Result<OwnedFd> {
    /// Any directory would do: the mount is there for a moment, in init's own namespace.
    const BORROWED: &str = "/proc";
    let (attributes, mut data) = (options.attributes, options.data.clone());
    let label = &*plan.root.mount_label;
    rustix::process::chdir(&plan.bundle)?;
    if needs_label(label, &data) {
        data.push(format!("context=\"{label}\""));
    }
    let data = CString::new(data.join(","))?;
    // The kernel would cut them short in silence.
    ensure!(data.count_bytes() < rustix::param::page_size(), "the options are longer than a page");
    let flags = if attributes.read_only() { MountFlags::RDONLY } else { MountFlags::empty() };
    kernel::mount(source, BORROWED, fs_type, flags, &*data)
        .with_context(|| format!("type {fs_type:?} from {source:?}"))?;
    let mount = clone_from_host(BORROWED.as_ref(), Depth::Top, attributes.change());
    kernel::unmount(BORROWED, kernel::UnmountFlags::DETACH)?;
    Ok(mount?)
}

/// A mount's own SELinux context comes before `linux.mountLabel`.
fn needs_label(label: &str, data: &[String]) -> bool {
    !label.is_empty() && !data.iter().any(|option| option.contains("context="))
}

/// An mqueue takes no label as an option.
fn label_top(mount: &OwnedFd, label: &str) -> rustix::io::Result<()> {
    let top = rustix::fs::openat(mount, ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::fs::fsetxattr(top, "security.selinux", label.as_bytes(), XattrFlags::empty())
}

pub fn private_proc() -> Result<Procfs> {
    make_virtual("proc", "", Attributes::default(), &[], "").map(Procfs::from)
}
