//! Unmounting the root of a container that has no mount namespace of its own.
//!
//! Such a root is mounted on the rootfs's own path, so those of two containers on one rootfs are
//! stacked. Only the top one can be unmounted. A container whose root is covered therefore leaves
//! it to the container on top, which unmounts it after its own.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use rustix::mount::{UnmountFlags, unmount};

use crate::config::namespaces::Kind;
use crate::host::child::Child;
use crate::process::namespaces;
use crate::state::{AttachedRoot, Container, Store};

/// Also removes the container's directory, so that nothing is left to a container that is gone.
pub fn remove_with_root(store: &Store, container: &Container, root: &AttachedRoot) -> Result<()> {
    let one_at_a_time = File::open(store.path()).and_then(|dir| dir.lock().map(|()| dir));
    let _lock = one_at_a_time.with_context(|| format!("lock {:?}", store.path()))?;
    let rootfs = &container.record.rootfs;
    let neighbours: Vec<_> = store
        .containers()?
        .filter(|other| other.record.rootfs == *rootfs && other.record.attached_root.is_some())
        .collect();
    let unmount = || unmount_or_leave(container, root.mount_id, &neighbours);
    match &root.namespace {
        None => unmount(),
        Some(path) => in_namespace(path, unmount),
    }
    .with_context(|| format!("unmount {rootfs:?}"))?;
    container.dir.remove()
}

fn unmount_or_leave(container: &Container, own: u64, neighbours: &[Container]) -> Result<()> {
    let rootfs = &container.record.rootfs;
    let mut left = container.dir.covered_roots()?;
    left.insert(own);
    while !left.is_empty()
        && let Ok(found) = statx(CWD, rootfs, AtFlags::empty(), StatxFlags::MNT_ID)
    {
        let top = found.stx_mnt_id;
        let is_on_top = |other: &&Container| {
            other.record.attached_root.as_ref().is_some_and(|root| root.mount_id == top)
        };
        match neighbours.iter().find(is_on_top) {
            Some(heir) if top != own => return heir.dir.add_covered_roots(&left),
            _ if left.remove(&top) => unmount(rootfs, UnmountFlags::DETACH)?,
            // Not a mount of runbw's.
            _ => break,
        }
    }
    Ok(())
}

/// A namespace that is gone took its mounts along.
fn in_namespace(path: &Path, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let Ok(namespace) = File::open(path) else { return Ok(()) };
    Child::run(|| namespaces::join(Kind::Mount, &namespace).map_or(Ok(()), |()| work()))
        .with_context(|| format!("in the namespace {path:?}"))
}
