//! `kill`.

use anyhow::{Context, Result};

use super::Runtime;
use crate::members::Members;
use crate::state::{Container, ContainerId, Handle};
use crate::sys::signal::Signal;

pub fn kill(runtime: &Runtime, id: &ContainerId, signal: Signal, all: bool) -> Result<()> {
    let container = runtime.store.load(id)?;
    let (members, first) = (Members::of(&container, &runtime.store), container.first_process()?);
    let first = if all { first } else { Some(first.context(Container::NOT_RUNNING)?) };
    match (signal, first) {
        // As it would with a pid namespace, SIGKILL takes the others along.
        (Signal::KILL, _) if container.record.handle != Handle::PidNamespace => members.end(),
        (Signal::KILL, Some(first)) => members.kill_first(&first),
        (_, Some(first)) if !all => first.signal(signal),
        _ => members.signal(signal),
    }
}
