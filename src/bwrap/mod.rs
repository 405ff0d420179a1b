//! bubblewrap: it binds the rootfs and the bind sources into a scaffold, drops the rest of the
//! host's file system, and sets the environment.

pub mod amend;
pub mod command;
pub mod courier;
pub mod env;
pub mod scaffold;

use std::ffi::CString;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow};

use self::amend::Amendments;
use self::command::{COURIER_FD, ENV_FD, INSTALL, Sandbox, USER_NAMESPACE_FD};
use self::courier::Delivery;
use crate::config::env::Env;
use crate::host::channel::Channel;
use crate::host::child::{Child, Exit};
use crate::host::procfs::Procfs;
use crate::log;
use crate::sys::spawn::{Failure, Spawn};

/// A running bwrap, which is killed if this is dropped.
pub struct Bwrap {
    path: PathBuf,
    monitor: Child,
    spawn: &'static Spawn,
    errors: PipeReader,
    /// Where the `Delivery` arrives.
    pub courier: Channel,
}

impl Bwrap {
    /// `user_namespace` is for a caller without privileges.
    pub fn spawn(
        sandbox: &Sandbox,
        env: &Env,
        user_namespace: Option<BorrowedFd>,
        no_pivot: bool,
    ) -> Result<Self> {
        let (path, arguments) = (command::find()?, command::arguments(sandbox));
        log::debug(format_args!("running {path:?} {arguments:?}"));
        let words = [path.clone().into()].into_iter().chain(arguments);
        let words = words.map(|word| CString::new(word.into_vec()));
        let words = words.collect::<Result<Vec<_>, _>>()?;

        let (errors, error_writer) = io::pipe().context("make a pipe")?;
        let (env_reader, mut env_writer) = io::pipe().context("make a pipe")?;
        let (couriers_end, courier) = Channel::pair()?;
        let mut fds: Vec<(OwnedFd, RawFd)> = vec![
            (couriers_end.into(), courier::CHANNEL_FD),
            (error_writer.try_clone()?.into(), 1),
            (error_writer.into(), 2),
            (env_reader.into(), ENV_FD),
            (courier::program().context("store the courier")?, COURIER_FD),
            (Procfs::open()?.into(), courier::PROCFS_FD),
        ];
        if let Some(namespace) = user_namespace {
            fds.push((namespace.try_clone_to_owned()?, USER_NAMESPACE_FD));
        }
        // Only root can prepare for it. Anyone else pivots, which isolates no less.
        let no_pivot = no_pivot && user_namespace.is_none();
        let (pid, spawn) = Spawn::start(words, fds, no_pivot).context("start a process")?;
        let monitor = Child::adopt_group(pid);
        monitor.nudge_away();
        // If bwrap stops reading, `finish` finds out why.
        let _ = env_writer.write_all(&env::to_arguments(env));
        Ok(Self { path, monitor, spawn, errors, courier })
    }

    /// For an init in a `user_namespace` below bwrap's, which cannot take the delivery itself.
    pub fn pass_on(
        self,
        amendments: &Amendments,
        user_namespace: Option<BorrowedFd>,
        init: &Channel,
    ) -> Result<Self> {
        let pass_on = |to| amendments.apply_for(to, Delivery::receive(&self.courier)?, init);
        match user_namespace.map_or(Ok(()), pass_on) {
            Ok(()) => Ok(self),
            // bwrap's own failure is the cause, if there is one.
            Err(error) => self.finish().and(Err(error)),
        }
    }

    /// Waits until nothing of bwrap is left.
    pub fn finish(mut self) -> Result<()> {
        // If init has failed, the courier must not wait for a reader.
        drop(self.courier);
        match (self.monitor.wait()?, self.spawn.failure()) {
            (Exit::Code(0), _) => Ok(()),
            (_, Some(Failure::NoPivot(errno))) => {
                Err(errno).context("--no-pivot: move / by way of /tmp")
            }
            (_, Some(Failure::Exec(errno))) => Err(errno).context(format!("run {:?}", self.path)),
            (exit, None) => {
                let mut said = String::new();
                (&self.errors).take(4096).read_to_string(&mut said).ok();
                Err(explain_failure(&self.path, exit, said.trim()))
            }
        }
    }
}

/// Asking for the version costs as much as a container, so it is done only after a failure.
pub fn version(path: &Path) -> Option<(u32, u32)> {
    let output = Command::new(path).arg("--version").env_clear().output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    let mut numbers = text.trim().strip_prefix("bubblewrap ")?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

fn explain_failure(path: &Path, exit: Exit, said: &str) -> anyhow::Error {
    let cures = [
        ("setuid", "runbw needs a bwrap that is not setuid"),
        ("Failed to make / slave", "the host's root is a chroot: bind-mount it onto itself first"),
        ("pivot_root", "if the host's root is an initramfs, use --no-pivot, as root"),
        ("too long", "process.env is larger than a quarter of the stack limit"),
        ("Operation not permitted", "`runbw doctor` shows what this machine lacks"),
    ];
    let cure = cures.iter().find(|(symptom, _)| said.contains(symptom));
    let said = said.lines().next().unwrap_or_default();
    match (version(path), cure) {
        (Some(version @ (major, minor)), _) if version < (0, 8) => {
            anyhow!("{path:?} is bubblewrap {major}.{minor}, which is too old: {INSTALL}")
        }
        (_, Some((_, cure))) => anyhow!("{said}; {cure}"),
        _ if said.is_empty() => anyhow!("bwrap {exit}"),
        // Engines match on system errors in lower case.
        _ => match said.rsplit_once(": ") {
            Some((action, cause)) => anyhow!("{action}: {}", cause.to_lowercase()),
            None => anyhow!("{said}"),
        },
    }
}
