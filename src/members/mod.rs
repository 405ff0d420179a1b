//! Which processes are a container's: for `ps`, `kill --all`, `delete` and the end of `run`.
//!
//! The kernel knows no containers, and a daemon leaves the tree of parents and children. So each
//! process is examined for a `Sign`, which follows from the `Handle` that `create` recorded.

mod namespace;
mod sign;
mod sweep;
pub mod tag;
pub mod user_namespace;

use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;

use self::sign::Sign;
use crate::cgroup::Cgroup;
use crate::host::pidfd::PidFd;
use crate::state::{Container, Handle, Store};
use crate::sys::signal::Signal;

/// A process that outlasts SIGKILL by so much is stuck in the kernel.
const PATIENCE: Duration = Duration::from_secs(10);
/// How many processes to hold open at once.
const BATCH: usize = 256;

pub struct Members<'a> {
    container: &'a Container,
    store: &'a Store,
}

impl<'a> Members<'a> {
    pub fn of(container: &'a Container, store: &'a Store) -> Self {
        Self { container, store }
    }

    pub fn pids(&self) -> Result<Vec<Pid>> {
        let mut pids = Vec::new();
        self.each(|process| {
            pids.push(process.pid);
            Ok(())
        })?;
        Ok(pids)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.each(|process| process.signal(signal))
    }

    /// Does not wait for its death.
    pub fn kill_first(&self, first: &PidFd) -> Result<()> {
        first.signal(Signal::KILL)?;
        // On cgroup v1, a frozen process does not die.
        self.container.record.cgroup.as_ref().map_or(Ok(()), Cgroup::thaw)
    }

    /// Returns once all are dead.
    pub fn end(&self) -> Result<()> {
        if let Some(first) = self.container.first_process()? {
            self.kill_first(&first)?;
            await_death(&first)?;
        }
        let record = &self.container.record;
        match (&record.handle, &record.cgroup) {
            (Handle::Tag(_), _) => self.sign()?.as_ref().map_or(Ok(()), sweep::end_all),
            (Handle::Cgroup, Some(cgroup)) => self.empty(cgroup),
            // The kernel ends a pid namespace with its first process.
            _ => Ok(()),
        }
    }

    fn empty(&self, cgroup: &Cgroup) -> Result<()> {
        let start = Instant::now();
        while self.has_any(cgroup)? {
            ensure!(start.elapsed() < PATIENCE, "a process of the container does not die");
            // Frozen, nothing can fork. Without a freezer it takes more rounds.
            let _ = cgroup.freeze();
            let killed = self.signal(Signal::KILL);
            cgroup.thaw().and(killed)?;
            std::thread::sleep(start.elapsed() / 4);
        }
        Ok(())
    }

    /// Goes by the pids alone: a process that forks and exits may be gone before it is opened.
    fn has_any(&self, cgroup: &Cgroup) -> Result<bool> {
        let pids = cgroup.pids()?;
        if pids.is_empty() {
            return Ok(false);
        }
        let Some(sign) = self.sign()? else { return Ok(false) };
        pids.into_iter().try_fold(false, |any, pid| Ok(any || sign.fits(pid)?))
    }

    fn each(&self, mut visit: impl FnMut(&PidFd) -> Result<()>) -> Result<()> {
        let Some(sign) = self.sign()? else { return Ok(()) };
        let cgroup = self.container.record.cgroup.as_ref();
        // Each is opened first and checked after, so that a pid which is reused in between cannot
        // bring in a stranger.
        for batch in cgroup.map_or_else(all_pids, Cgroup::pids)?.chunks(BATCH) {
            let opened: Result<Vec<_>> = batch.iter().map(|&pid| PidFd::open(pid)).collect();
            let mut opened: Vec<_> = opened?.into_iter().flatten().collect();
            let members = sign.among(batch.to_vec())?;
            opened.retain(|process| members.contains(&process.pid) && !process.has_exited());
            opened.iter().try_for_each(&mut visit)?;
        }
        Ok(())
    }

    fn sign(&self) -> Result<Option<Sign>> {
        Sign::of(self.container, self.store)
    }
}

/// A look at a process fails if that is gone or someone else's. If it fails for runbw's own lack
/// of something, that must not pass for a "no".
fn unless_exhausted(error: io::Error) -> Result<()> {
    match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM) => Err(error).context("look into /proc"),
        _ => Ok(()),
    }
}

fn await_death(process: &PidFd) -> Result<()> {
    ensure!(process.exits_within(PATIENCE), "process {} does not die", process.pid.as_raw_pid());
    Ok(())
}

/// In ascending order.
fn all_pids() -> Result<Vec<Pid>> {
    let mut pids = Vec::new();
    for entry in std::fs::read_dir("/proc").context("list /proc")? {
        let name = entry.context("list /proc")?.file_name();
        pids.extend(name.to_str().and_then(|name| Pid::from_raw(name.parse().ok()?)));
    }
    Ok(pids)
}
