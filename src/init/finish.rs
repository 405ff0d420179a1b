//! The last steps before the program, the same for `create` and `exec`.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use rustix::fs::Mode;
use rustix::process::{Signal, fchdir, set_parent_process_death_signal, umask};
use rustix::thread::{CapabilitySet, set_no_new_privs};

use super::protocol::{Permit, Report, Task};
use super::{ToRuntime, hide_from_container};
use crate::config::env::Env;
use crate::config::process::Process;
use crate::plan::Confinement;
use crate::process::credentials::{self, Ids};
use crate::process::program::Program;
use crate::process::root::Root;
use crate::process::terminal::Terminal;
use crate::process::{attributes, limits, passwd};
use crate::seccomp::Filter;
use crate::sys;

/// A process with nothing left to drop.
pub struct Confined {
    program: Program,
    pub env: Env,
}

impl Confined {
    pub fn exec(&self) -> anyhow::Error {
        self.program.exec(&self.env)
    }
}

/// Sends the master to the runtime, and returns the slave.
pub fn open_terminal(
    runtime: &ToRuntime,
    root: &Root,
    process: &Process,
    permit: &Permit,
) -> Result<Option<OwnedFd>> {
    if !process.terminal {
        return Ok(None);
    }
    let terminal = Terminal::open(root, process, permit.bare_newlines)?;
    runtime.report_with(&Report::Terminal, &[terminal.master.as_fd()])?;
    terminal.adopt()?;
    Ok(Some(terminal.slave))
}

/// For a process that is in the container's root.
pub fn confine(
    runtime: &ToRuntime,
    task: Task,
    mut process: Process,
    confinement: &Confinement,
    ids: &Ids,
    permit: &Permit,
) -> Result<Confined> {
    let root = Root::current()?;
    fill_in_home(&root, &mut process)?;
    // Either may be allowed where the other is not: root on NFS, the user in a private directory.
    let enter_cwd = || root.find(&process.cwd).and_then(fchdir);
    let entered_as_root = enter_cwd().is_ok();
    attributes::apply(&process, confinement)?;

    let capabilities = process.capabilities.unwrap_or_default();
    // Without no_new_privs, loading a filter takes this capability.
    let needs_admin = permit.filter.is_some() && !process.no_new_privileges;
    let kept = if needs_admin { CapabilitySet::SYS_ADMIN } else { CapabilitySet::empty() };
    ids.become_user(&process.user, confinement.keep_groups, &capabilities, kept)?;
    // Again: after a change of user, fs.suid_dumpable decides.
    hide_from_container()?;
    if !entered_as_root {
        enter_cwd().with_context(|| format!("process.cwd: enter {:?}", process.cwd))?;
    }
    drop(root);
    let program = Program::find(&process.args, &process.env)?;

    limits::apply(&process)?;
    umask(Mode::from_raw_mode(process.user.umask.unwrap_or(0o022)));
    // After the change of user, which clears it.
    set_parent_process_death_signal(permit.foreground.then_some(Signal::KILL))?;
    sys::signal::reset_all();
    if let Task::Create = task {
        sys::signal::exit_when_told_to();
    }
    if process.no_new_privileges {
        set_no_new_privs(true)?;
    }
    // Last, so that the profile need allow little more than the program itself needs.
    permit.filter.as_ref().map_or(Ok(()), |filter| load_filter(runtime, filter))?;
    if needs_admin {
        credentials::set_capabilities(&capabilities, CapabilitySet::empty())?;
    }
    Ok(Confined { program, env: process.env })
}

fn fill_in_home(root: &Root, process: &mut Process) -> Result<()> {
    if process.env.get("HOME").is_some_and(|home| !home.is_empty()) {
        return Ok(());
    }
    let home = passwd::look_up(root, process.user.uid).map(|account| account.home);
    process.env.set("HOME", home.filter(|home| !home.is_empty()).unwrap_or(b"/".into()))
}

fn load_filter(runtime: &ToRuntime, filter: &Filter) -> Result<()> {
    let listener = sys::filters::load_seccomp(&filter.program, filter.flags);
    match listener.context("linux.seccomp: load the filter")? {
        // At once: any other call might wait for an answer from the listener.
        Some(listener) => runtime.report_with(&Report::Listener, &[listener.as_fd()]),
        None => Ok(()),
    }
}
