//! A child process that does not outlive its handle.

use std::convert::Infallible;
use std::fmt;
use std::io::{Read, Write};

use anyhow::{Context, Result, bail};
use rustix::io::retry_on_intr;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::host::pidfd::PidFd;
use crate::{log, sys};

/// Until it is reaped its pid cannot be reused, so it is safe to signal by number.
pub struct Child {
    pid: Pid,
    leads_group: bool,
    reaped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

impl Child {
    pub fn adopt(pid: Pid) -> Self {
        Self { pid, leads_group: false, reaped: false }
    }

    /// For one that leads a group of its own: unless it succeeds, the others end with it.
    pub fn adopt_group(pid: Pid) -> Self {
        Self { pid, leads_group: true, reaped: false }
    }

    pub fn fork(child: impl FnOnce() -> i32) -> Result<Self> {
        sys::process::fork(child).map(Self::adopt).context("start a process")
    }

    /// Does `job` in a copy of this process, whose namespaces and credentials it may change.
    pub fn run(job: impl FnOnce() -> Result<()>) -> Result<()> {
        let (mut reader, mut writer) = std::io::pipe().context("make a pipe")?;
        let mut child = Self::fork(|| {
            let Err(error) = job() else { return 0 };
            let _ = writer.write_all(log::describe(&error).as_bytes());
            1
        })?;
        drop(writer);
        let mut message = String::new();
        reader.read_to_string(&mut message)?;
        match child.wait()? {
            Exit::Code(0) => Ok(()),
            Exit::Code(_) => bail!(message),
            killed => bail!("one of runbw's processes {killed}"),
        }
    }

    /// `child` execs, or returns why it could not. It shares this process's memory until then.
    pub fn spawn(child: impl FnOnce() -> Result<Infallible>) -> Result<Self> {
        let (pid, returned) = sys::clone::vfork(child).context("start a process")?;
        let spawned = Self::adopt(pid);
        returned.transpose().map(|_| spawned)
    }

    /// As `spawn`, for a child that is to lead a group.
    pub fn spawn_group(child: impl FnOnce() -> Result<Infallible>) -> Result<Self> {
        let spawned = Self::spawn(|| {
            process::setpgid(None, None).map_err(Into::into).and_then(|()| child())
        })?;
        Ok(Self::adopt_group(spawned.release()))
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// A new child may be left to queue behind its busy parent while another processor idles.
    /// This moves it once, and leaves it free to come back.
    pub fn nudge_away(&self) {
        let Ok(allowed) = sched_getaffinity(None) else { return };
        let mut others = allowed;
        others.unset(this_cpu());
        if sched_setaffinity(Some(self.pid), &others).is_ok() {
            let _ = sched_setaffinity(Some(self.pid), &allowed);
        }
    }

    pub fn wait(&mut self) -> Result<Exit> {
        if self.leads_group {
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let status = retry_on_intr(|| process::waitid(WaitId::Pid(self.pid), options))?;
            if status.and_then(|status| status.exit_status()) != Some(0) {
                let _ = process::kill_process_group(self.pid, Signal::KILL);
            }
        }
        self.reaped = true;
        let waited = retry_on_intr(|| process::waitpid(Some(self.pid), WaitOptions::empty()))?;
        Ok(waited.context("wait for a process")?.1.into())
    }

    pub fn try_wait(&mut self) -> Result<Option<Exit>> {
        let exited = process::waitpid(Some(self.pid), WaitOptions::NOHANG)?;
        self.reaped = exited.is_some();
        Ok(exited.map(|(_, status)| status.into()))
    }

    pub fn signal(&self, signal: sys::signal::Signal) -> Result<()> {
        PidFd::open(self.pid)?.map_or(Ok(()), |process| process.signal(signal))
    }

    /// Lets it run on, for someone else to reap.
    pub fn release(mut self) -> Pid {
        self.reaped = true;
        self.pid
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.reaped {
            // It dies sooner on this processor, which is about to be free, than on a sleeping one.
            let mut here = CpuSet::new();
            here.set(this_cpu());
            let _ = sched_setaffinity(Some(self.pid), &here);
            let _ = process::kill_process(self.pid, Signal::KILL);
            let _ = self.wait();
        }
    }
}

fn this_cpu() -> usize {
    sched_getcpu().min(CpuSet::MAX_CPU - 1)
}

impl Exit {
    /// As a shell reports it.
    pub fn code(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

impl From<WaitStatus> for Exit {
    fn from(status: WaitStatus) -> Self {
        match status.terminating_signal() {
            Some(signal) => Self::Signal(signal as u8),
            None => Self::Code(status.exit_status().unwrap_or(255) as u8),
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "failed with exit status {code}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
        }
    }
}
