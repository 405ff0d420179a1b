//! `delete`: undoes whatever of a container exists, and can be repeated if it is killed.

use anyhow::{Error, Result, bail};
use oci_spec::runtime::ContainerState;

use super::{Runtime, unmount};
use crate::cgroup::Cgroup;
use crate::members::Members;
use crate::state::{Container, ContainerId, Directory, Lock, Record, Status, Unreadable};
use crate::sys::signal::Signal;
use crate::{hooks, log};

pub fn delete(runtime: &Runtime, id: &ContainerId, force: bool) -> Result<()> {
    if force {
        return runtime.store.directory(id)?.map_or(Ok(()), |dir| delete_by_force(runtime, dir));
    }
    let container = runtime.store.lock(id, Lock::Exclusive)?;
    match container.status()? {
        status @ (Status::Running | Status::Paused) => {
            bail!("cannot delete container {id} that is not stopped: {status}")
        }
        _ => destroy(runtime, &container),
    }
}

fn delete_by_force(runtime: &Runtime, dir: Directory) -> Result<()> {
    if !dir.lock(Lock::IfFree)? {
        // The verb that holds the lock may be waiting for the container.
        if let Ok(Some(Record { first_process: Some(first), .. })) = dir.record() {
            first.open()?.map_or(Ok(()), |first| first.signal(Signal::KILL))?;
        }
        if !dir.lock(Lock::Exclusive)? {
            return Ok(());
        }
    }
    let record = match dir.record() {
        Err(error) if error.is::<Unreadable>() => None,
        record => record?,
    };
    match record.or_else(|| dir.spare_record()) {
        Some(record) => destroy(runtime, &Container { dir, record }),
        None => dir.remove_remains(),
    }
}

/// Cleans up after `error`, and gives it back.
pub(super) fn undo(runtime: &Runtime, dir: Directory, error: Error) -> Error {
    if let Err(failure) = delete_by_force(runtime, dir) {
        log::warn(log::describe(&failure));
    }
    error
}

/// The state goes last, so that nothing is ever left without its record.
pub(super) fn destroy(runtime: &Runtime, container: &Container) -> Result<()> {
    let Container { dir, record } = container;
    if !dir.lock(Lock::Exclusive)? {
        return Ok(());
    }
    Members::of(container, &runtime.store).end()?;
    record.cgroup.as_ref().map_or(Ok(()), Cgroup::remove)?;
    match &record.attached_root {
        Some(root) => unmount::remove_with_root(&runtime.store, container, root)?,
        None => dir.remove()?,
    }
    dir.unlock()?;
    // The hooks undo the work of earlier ones, none of which runs before there is a process.
    if record.first_process.is_some() && !record.poststop.is_empty() {
        hooks::run_all("poststop", &record.poststop, &record.oci_state(ContainerState::Stopped));
    }
    Ok(())
}
