//! `run`: `create` and `start`, and in the foreground also a wait and `delete`.

use anyhow::Result;

use super::create::{Made, fulfil};
use super::handover::Mode;
use super::launch::Launched;
use super::notify::Relay;
use super::order::{Options, Order};
use super::{Runtime, delete, start};
use crate::config::Bundle;
use crate::foreground::Foreground;
use crate::host::child::Exit;
use crate::members::Members;
use crate::state::{Container, ContainerId, Lock};

pub fn run_detached(
    runtime: &Runtime,
    id: &ContainerId,
    bundle: Bundle,
    options: &Options,
) -> Result<()> {
    let Made { container, launched, .. } =
        fulfil(&Order::new(runtime, id, options, Mode::Detached), bundle)?;
    match start::start_detached(runtime, &container, options.notify_socket.as_deref()) {
        Ok(()) => Ok(_ = launched.process.release()),
        Err(error) => {
            drop(launched);
            Err(delete::undo(runtime, container.dir, error))
        }
    }
}

/// Returns the program's exit code.
pub fn run(runtime: &Runtime, id: &ContainerId, bundle: Bundle, options: &Options) -> Result<u8> {
    let order = Order::new(runtime, id, options, Mode::Foreground);
    let Made { container, launched, watcher: _until_the_end } = fulfil(&order, bundle)?;
    let exit = attend(runtime, &container, launched, options);
    clean_up(runtime, &container, options.keep).and(exit).map(Exit::code)
}

fn attend(
    runtime: &Runtime,
    container: &Container,
    launched: Launched,
    options: &Options,
) -> Result<Exit> {
    let Launched { process, pipes, master } = launched;
    let foreground = Foreground::attend(process, pipes, master, options.interrupted)?;
    if let Some(relay) = Relay::listen(container, options.notify_socket.as_deref())? {
        relay.in_background()?;
    }
    start::let_go(runtime, container)?;
    foreground.wait()
}

fn clean_up(runtime: &Runtime, container: &Container, keep: bool) -> Result<()> {
    match keep {
        true => Members::of(container, &runtime.store).end(),
        false => delete::destroy(runtime, container),
    }
}

/// What the watcher does for a `run` that was killed. `created` tells its container from a later
/// one with the same id.
pub fn clean_up_orphan(
    runtime: &Runtime,
    id: &ContainerId,
    created: &str,
    keep: bool,
) -> Result<()> {
    let Some(dir) = runtime.store.directory(id)? else { return Ok(()) };
    if !dir.lock(Lock::Exclusive)? {
        return Ok(());
    }
    match dir.record()? {
        Some(record) if record.created == created => {
            clean_up(runtime, &Container { dir, record }, keep)
        }
        Some(_) => Ok(()),
        None => dir.remove_remains(),
    }
}
