//! How the caller gets hold of a new process: its pid, its terminal, its descriptors.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use oci_spec::runtime::State;
use rustix::process::Pid;

use crate::config::OCI_VERSION;
use crate::config::process::Process;
use crate::foreground;
use crate::host::channel::deliver;
use crate::host::pidfd::PidFd;
use crate::state::Listener;

// The options that `create`, `run` and `exec` share.
#[derive(clap::Args, Default)]
pub struct Handover {
    /// Send the master of the process's terminal to this Unix socket
    #[arg(long, value_name = "PATH")]
    console_socket: Option<PathBuf>,
    /// Send a pidfd of the process to this Unix socket
    #[arg(long, value_name = "PATH")]
    pidfd_socket: Option<PathBuf>,
    /// Write the process's pid to this file
    #[arg(long, value_name = "FILE")]
    pid_file: Option<PathBuf>,
    /// Pass on N more descriptors, from 3 up
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub preserve_fds: u16,
}

/// Whether runbw stays with the process.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Foreground,
    Detached,
}

impl Handover {
    /// A terminal needs someone at its other end: the caller's own terminal, or a console socket.
    pub(super) fn fit_terminal(&self, process: &mut Process, mode: Mode) -> Result<()> {
        match (process.terminal, mode, &self.console_socket) {
            (true, Mode::Detached, None) => {
                bail!("process.terminal: a detached process needs --console-socket")
            }
            (false, _, Some(_)) => bail!("--console-socket needs process.terminal"),
            (true, Mode::Foreground, Some(_)) => bail!("--console-socket needs --detach"),
            (true, Mode::Foreground, None) => {
                process.console_size = foreground::terminal_size().or(process.console_size);
            }
            _ => {}
        }
        Ok(())
    }

    /// Gives the master back if it is for runbw to drive.
    pub(super) fn terminal(&self, master: OwnedFd) -> Result<Option<OwnedFd>> {
        let Some(socket) = &self.console_socket else { return Ok(Some(master)) };
        deliver(socket, b"/dev/ptmx", master.as_fd()).context("--console-socket")?;
        Ok(None)
    }

    pub(super) fn wants_process(&self) -> bool {
        self.pid_file.is_some() || self.pidfd_socket.is_some()
    }

    /// `role` is runc's word for it: `standard` for a first process, `setns` for a later one.
    pub(super) fn process(&self, process: &PidFd, role: &str) -> Result<()> {
        if let Some(socket) = &self.pidfd_socket {
            deliver(socket, role.as_bytes(), process.as_fd()).context("--pidfd-socket")?;
        }
        let write =
            |path| write_pid(path, process.pid).with_context(|| format!("--pid-file {path:?}"));
        self.pid_file.as_deref().map_or(Ok(()), write)
    }
}

/// By a rename, so that nobody reads half a pid, and a symlink in its place is not followed.
fn write_pid(path: &Path, pid: Pid) -> std::io::Result<()> {
    let pid = pid.as_raw_pid().to_string();
    let draft = path.with_file_name(format!(".runbw-{pid}"));
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let written = file.write_all(pid.as_bytes()).and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| _ = fs::remove_file(&draft))
}

/// Sends seccomp's notification descriptor, with the spec's "container process state".
pub(super) fn listener(to: Option<&(&Listener, State)>, fd: OwnedFd, pid: Pid) -> Result<()> {
    let (Listener { path, metadata }, state) =
        to.context("linux.seccomp.listenerPath is missing")?;
    let message = serde_json::json!({
        "ociVersion": OCI_VERSION,
        "fds": ["seccompFd"],
        "pid": pid.as_raw_pid(),
        "metadata": metadata.as_deref().unwrap_or_default(),
        "state": state,
    });
    deliver(path, message.to_string().as_bytes(), fd.as_fd()).context("linux.seccomp.listenerPath")
}
