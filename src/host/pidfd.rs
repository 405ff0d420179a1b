//! A handle on one process, which cannot come to mean another as a pid can.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, Pid, PidfdFlags, pidfd_open};

use crate::sys::signal::Signal;

pub struct PidFd {
    pub pid: Pid,
    fd: OwnedFd,
}

impl PidFd {
    /// `None` if no process has this pid.
    pub fn open(pid: Pid) -> Result<Option<Self>> {
        match pidfd_open(pid, PidfdFlags::empty()) {
            Ok(fd) => Ok(Some(Self { pid, fd })),
            // The last two are for a pid that names only a thread.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => Ok(None),
            Err(errno) => Err(errno).with_context(|| format!("open process {}", pid.as_raw_pid())),
        }
    }

    /// A process that has just exited counts as signalled.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        match signal.send(&self.fd) {
            Ok(()) | Err(Errno::SRCH) => Ok(()),
            Err(errno) => Err(errno).context(format!("signal process {}", self.pid.as_raw_pid())),
        }
    }

    /// SIGINT as from a terminal: to its whole group, if it leads one, since a shell waits for its
    /// command to die of it. Only for a child that is not reaped, whose pid is still its own.
    pub fn interrupt(&self) -> Result<()> {
        process::kill_process_group(self.pid, process::Signal::INT)
            .or_else(|_| self.signal(Signal::INTERRUPT))
    }

    pub fn has_exited(&self) -> bool {
        self.exits_within(Duration::ZERO)
    }

    pub fn exits_within(&self, time: Duration) -> bool {
        let time = Timespec::try_from(time).ok();
        let mut fds = [PollFd::new(&self.fd, PollFlags::IN)];
        retry_on_intr(|| poll(&mut fds, time.as_ref())) == Ok(1)
    }
}

impl AsFd for PidFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
