//! Leaving the scaffold for the assembled root.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use rustix::fs::OFlags;
use rustix::mount::{UnmountFlags, unmount};
use rustix::process::{chdir, chroot, fchdir, pivot_root};

use super::protocol::Report;
use super::{ToRuntime, mounts};
use crate::bwrap::scaffold;
use crate::config::mount_options::{Propagation, Sharing};
use crate::config::namespaces::Kind;
use crate::host::procfs::Procfs;
use crate::plan::namespaces::Namespaces;
use crate::plan::root::RootPlan;
use crate::process::namespaces;
use crate::process::root::Root;
use crate::sys;
use crate::sys::mount::Depth;

/// The mount namespace to end up in, unless that is the scaffold's.
pub fn final_namespace(namespaces: &Namespaces, procfs: &Procfs) -> Result<Option<OwnedFd>> {
    Ok(match namespaces.joined_fd(Kind::Mount) {
        Some(given) => Some(given.try_clone_to_owned()?),
        None if namespaces.is_new(Kind::Mount) => None,
        None => Some(procfs.file("self/ns/mnt", OFlags::RDONLY)?.into()),
    })
}

pub fn enter_scaffold(namespace: OwnedFd, scaffold: OwnedFd) -> Result<()> {
    namespaces::join(Kind::Mount, namespace)?;
    let root = Root::current()?;
    if mounts::identity(&root)? == mounts::identity(&scaffold)? {
        return Ok(());
    }
    // The caller is in a chroot, so bwrap's pivot has left the namespace's own root in place.
    sys::mount::change(root, Depth::Recursive, Sharing::Slave.change())?;
    swap_root(scaffold).context("leave the caller's chroot behind")
}

/// Makes the host's file system the root for a while, as hooks expect.
pub fn show_host() -> Result<()> {
    swap_root(scaffold::open(scaffold::HOST.as_ref())?).context("pivot to the host's file system")
}

pub fn enter(
    runtime: &ToRuntime,
    root: Root,
    plan: &RootPlan,
    other: Option<OwnedFd>,
) -> Result<()> {
    let root = match other {
        None => swap_root(&root).map(|()| root).context("pivot to the container's root")?,
        Some(namespace) => carry_over(runtime, &root, plan, namespace).context("enter the root")?,
    };
    if let Some(Propagation { sharing: sharing @ (Sharing::Shared | Sharing::Unbindable), depth }) =
        plan.propagation
    {
        sys::mount::change(root, depth, sharing.change()).context("linux.rootfsPropagation")?;
    }
    Ok(())
}

/// With `.` for both arguments the old root lands on top of the new, and needs no directory.
fn swap_root(root: impl AsFd) -> Result<()> {
    let old = Root::current()?;
    fchdir(root)?;
    pivot_root(".", ".")?;
    // The unmount must not reach the host through a bind that is a peer of its source.
    sys::mount::change(old, Depth::Recursive, Sharing::Slave.change())?;
    unmount(".", UnmountFlags::DETACH)?;
    Ok(chdir("/")?)
}

/// In a namespace that others use, the root goes on the rootfs's own path, for `delete` to detach.
fn carry_over(
    runtime: &ToRuntime,
    root: &Root,
    plan: &RootPlan,
    namespace: OwnedFd,
) -> Result<Root> {
    let tree = sys::mount::clone(root, "", Depth::Recursive)?;
    let (mount_id, _) = mounts::identity(&tree)?;
    runtime.report(&Report::Attaching { mount_id })?;
    runtime.await_proceed()?;
    namespaces::join(Kind::Mount, namespace)?;
    sys::mount::attach(&tree, scaffold::open(&plan.host_path)?)?;
    fchdir(&tree)?;
    chroot(".")?;
    Ok(Root::new(tree))
}
