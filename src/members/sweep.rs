//! Ending every process that has a sign, with no freezer to hold them still meanwhile.
//!
//! A process that keeps forking and exiting is never where a listing of /proc says. So a pass
//! proves that none is left only if it has also looked at every pid made while it ran.

use std::collections::HashSet;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, getpid};

use super::sign::Sign;
use super::{BATCH, PATIENCE, all_pids, await_death};
use crate::host::pidfd::PidFd;
use crate::sys::signal::Signal;

pub fn end_all(sign: &Sign) -> Result<()> {
    let finds_any = |signal| Pass { sign, signal, dying: Vec::new(), is_clean: true }.finds_any();
    let start = Instant::now();
    // Most often there is nothing to find, or nothing that fights back.
    if !finds_any(Signal::KILL)? {
        return Ok(());
    }
    while finds_any(Signal::KILL)? {
        ensure!(start.elapsed() < 6 * PATIENCE, "the container's processes keep multiplying");
        // At the limit on processes, each death makes room for another fork. A stop does not.
        finds_any(Signal::STOP)?;
    }
    Ok(())
}

/// One look at every process, in which each that has the sign gets the signal.
struct Pass<'a> {
    sign: &'a Sign,
    signal: Signal,
    dying: Vec<PidFd>,
    is_clean: bool,
}

impl Pass<'_> {
    fn finds_any(mut self) -> Result<bool> {
        let mut seen_up_to = newest_pid()?;
        let listed = all_pids()?;
        listed.iter().rev().try_for_each(|&pid| self.visit(pid))?;
        // A child may have had its pid, but no entry in /proc yet.
        let listed: HashSet<_> = listed.into_iter().collect();
        let mut late = all_pids()?.into_iter().filter(|pid| !listed.contains(pid));
        late.try_for_each(|pid| self.visit(pid))?;
        while self.is_clean {
            let newest = newest_pid()?;
            if newest == seen_up_to {
                break;
            }
            // The numbers have started again from the bottom.
            self.is_clean &= newest > seen_up_to;
            // The newest first, to catch it alive; then parents before children, to miss none.
            let made = [newest].into_iter().chain(seen_up_to + 1..=newest);
            made.filter_map(Pid::from_raw).try_for_each(|pid| self.visit(pid))?;
            seen_up_to = newest;
        }
        self.await_deaths()?;
        Ok(!self.is_clean)
    }

    fn visit(&mut self, pid: Pid) -> Result<()> {
        // Opened first and checked after, so that the signal cannot reach an heir to the pid.
        let Some(process) = PidFd::open(pid)?.filter(|_| pid != getpid()) else { return Ok(()) };
        // One that runbw may not signal has only copied the tag.
        if self.sign.is_on(pid)? && !process.has_exited() && process.signal(self.signal).is_ok() {
            self.is_clean = false;
            self.dying.extend((self.signal == Signal::KILL).then_some(process));
        }
        if self.dying.len() == BATCH { self.await_deaths() } else { Ok(()) }
    }

    fn await_deaths(&mut self) -> Result<()> {
        self.dying.drain(..).try_for_each(|process| await_death(&process))
    }
}

fn newest_pid() -> Result<i32> {
    let load = std::fs::read_to_string("/proc/loadavg").context("read /proc/loadavg")?;
    load.split_whitespace().last().and_then(|pid| pid.parse().ok()).context("parse /proc/loadavg")
}
