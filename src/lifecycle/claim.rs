//! Taking a container's id, from when on there is something to clean up.

use std::ffi::{CString, OsStr};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use rustix::process::{getpid, setpgid};

use super::handover::Mode;
use super::order::Order;
use crate::host::child::Child;
use crate::host::pidfd::PidFd;
use crate::state::Directory;
use crate::sys;

/// It is made at its first use, so that it need not hold up bwrap and init.
#[derive(Default)]
pub struct Claim {
    pub dir: Option<Directory>,
    pub watcher: Option<Watcher>,
}

impl Claim {
    /// The container's directory, locked.
    pub fn dir(&mut self, order: &Order) -> Result<&Directory> {
        let dir = self.take_dir(order)?;
        Ok(self.dir.insert(dir))
    }

    pub fn take_dir(&mut self, order: &Order) -> Result<Directory> {
        if let Some(dir) = self.dir.take() {
            return Ok(dir);
        }
        if order.mode == Mode::Foreground {
            self.watcher = Some(Watcher::start(order)?);
        }
        order.runtime.store.claim(order.id)
    }
}

/// A process that turns into `runbw orphan` if this one dies before it drops this. A death signal
/// could not do the job: a change of user clears it, and it does not reach daemons.
pub struct Watcher {
    // First, so that it is dead before its descriptor closes.
    _process: Child,
    _watched: PidFd,
}

impl Watcher {
    fn start(Order { runtime, id, options, created, .. }: &Order) -> Result<Self> {
        let root = runtime.store.path();
        let verb = [OsStr::new("runbw"), "--root".as_ref(), root.as_ref(), "orphan".as_ref()];
        let flags = options.orphan_options.iter().copied().chain(options.keep.then_some("--keep"));
        let words = verb.into_iter().chain(flags.chain(["--", id, created]).map(OsStr::new));
        let words = words.map(|word| CString::new(word.as_bytes())).collect::<Result<_, _>>()?;
        let watched = PidFd::open(getpid())?.context("open this process")?;
        let pid =
            sys::clone::exec_again_after(watched.as_fd(), words).context("start a process")?;
        let watcher = Self { _process: Child::adopt(pid), _watched: watched };
        // A cancelled job's whole group may be killed.
        setpgid(Some(pid), None)?;
        Ok(watcher)
    }
}
