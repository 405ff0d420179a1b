//! `--init`: process 1 of a container, which passes signals on and reaps orphans.

use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use rustix::process::{self, WaitOptions};

use crate::host::child::Exit;
use crate::host::pidfd::PidFd;
use crate::sys::signal::{self, Signal};
use crate::{log, sys};

/// Returns the program's exit code.
pub fn supervise(program: &str, arguments: &[String]) -> Result<u8> {
    signal::block_all();
    let child = sys::process::fork(|| {
        let error = exec(program, arguments);
        let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
        log::error(&anyhow!(error).context(format!("exec {program:?}")));
        code
    })?;
    let child = PidFd::open(child)?.context("the program is gone")?;
    loop {
        let signal = signal::next()?;
        // The program may have become a user whom this process cannot signal.
        let _ = match signal {
            Signal::CHILD => Ok(()),
            Signal::INTERRUPT => child.interrupt(),
            _ => child.signal(signal),
        };
        while let Some((pid, status)) = process::wait(WaitOptions::NOHANG)? {
            if pid == child.pid {
                return Ok(Exit::from(status).code());
            }
        }
    }
}

fn exec(program: &str, arguments: &[String]) -> io::Error {
    // In a foreground group of its own, the program gets a Ctrl-C once and not twice.
    if process::setpgid(None, None).is_ok() {
        // There may be no terminal.
        let _ = rustix::termios::tcsetpgrp(io::stdin(), process::getpid());
    }
    signal::reset_all();
    Command::new(program).args(arguments).exec()
}
