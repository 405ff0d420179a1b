//! `runbw init`: the process that enters a container's namespaces and is reborn as the one that stays.

mod create;
mod devices;
mod exec;
mod filesystems;
mod finish;
mod masks;
mod mounts;
mod pivot;
pub mod protocol;
mod rootfs;
mod sources;
mod tmpfs;

use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, set_dumpable_behavior, setsid, umask};
use serde::de::DeserializeOwned;

use self::protocol::{Permit, Proceed, Report, Task};
use crate::config::namespaces::Kind;
use crate::host::channel::{Channel, Received};
use crate::plan::namespaces::Namespaces;
use crate::process::namespaces::join;
use crate::sys::clone::be_reborn;
use crate::{log, sys};

pub const VERB: &str = "init";

/// Ends as the container's program, or reports why not.
pub fn main(task: &OsStr, channel: &OsStr) -> Result<u8> {
    let task = [Task::Create, Task::Exec].into_iter().find(|known| task == known.word());
    let channel = channel.to_str().and_then(|number| sys::fd::inherit(number.parse().ok()?).ok());
    let (task, channel) = task.zip(channel).context("init is for runbw's own use")?;
    let runtime = ToRuntime(channel.into());
    let Err(error) = run(task, &runtime);
    let _ = runtime.report(&Report::Failed(log::describe(&error)));
    Ok(1)
}

fn run(task: Task, runtime: &ToRuntime) -> Result<Infallible> {
    // Out of the caller's process group, and out of reach of its terminal.
    setsid()?;
    umask(Mode::empty());
    match task {
        Task::Create => runtime.receive().and_then(|it| create::run(runtime, it.message, it.fds)),
        Task::Exec => runtime.receive().and_then(|it| exec::run(runtime, it.message, it.fds)),
    }
}

/// Until the exec, /proc must not lead a process of the container to this one's root or files.
fn hide_from_container() -> Result<()> {
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// This end of the channel.
struct ToRuntime(Channel);

impl ToRuntime {
    fn receive<T: DeserializeOwned>(&self) -> Result<Received<T>> {
        self.0.receive()?.context("the runtime is gone")
    }

    fn report(&self, report: &Report) -> Result<()> {
        self.report_with(report, &[])
    }

    fn report_with(&self, report: &Report, fds: &[BorrowedFd]) -> Result<()> {
        self.0.send(report, fds)
    }

    fn await_proceed(&self) -> Result<()> {
        self.receive::<Proceed>().map(drop)
    }

    /// Waits for the cgroup, and goes on as a new process inside it. Only a new process can enter a
    /// pid namespace, and this one is the runtime's child too, as engines need.
    fn be_reborn(
        &self,
        namespaces: &Namespaces,
        cgroup_namespace: Option<OwnedFd>,
    ) -> Result<Permit> {
        let Received { message: permit, mut fds, .. } = self.receive::<Permit>()?;
        let unified = fds.take_if(permit.unified)?;
        let mut joined: Vec<OwnedFd> = fds.rest().collect();
        // Processes that share memory share their clocks.
        let keep_memory = !namespaces.is_new(Kind::Time);
        match (be_reborn(unified.as_ref().map(AsFd::as_fd), keep_memory), unified) {
            // docker's seccomp profile hides clone3. Joining afterwards is slower, but the same.
            (Err(Errno::NOSYS), Some(cgroup)) => {
                let flags = OFlags::WRONLY | OFlags::CLOEXEC;
                joined.push(rustix::fs::openat(cgroup, "cgroup.procs", flags, Mode::empty())?);
                be_reborn(None, keep_memory)
            }
            (reborn, _) => reborn,
        }
        .context("start the container's process")?;
        // A thread that moves itself spares the kernel a global lock and a wait on RCU.
        for tasks in joined {
            rustix::io::write(tasks, b"0").context("enter the cgroup")?;
        }
        cgroup_namespace.map_or(Ok(()), |namespace| join(Kind::Cgroup, namespace))?;
        setsid()?;
        Ok(permit)
    }
}
