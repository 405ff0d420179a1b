//! bubblewrap: it binds the rootfs and the bind sources into a scaffold, drops the rest of the
//! host's file system, and sets the environment.

pub mod amend;
pub mod command;
pub mod courier;
pub mod env;
pub mod scaffold;

use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow};
use nix::sched::{CloneFlags, unshare};
use rustix::mount::{MountPropagationFlags, mount_bind_recursive, mount_change, mount_move};
use rustix::process::{Resource, Rlimit, chdir, chroot, setrlimit};

use self::command::{COURIER_FD, ENV_FD, INSTALL, USER_NAMESPACE_FD};
use crate::config::env::Env;
use crate::host::channel::Channel;
use crate::host::child::{Child, Exit};
use crate::host::procfs::Procfs;
use crate::sys::process::Strings;
use crate::{log, sys};

pub struct Launch<'a> {
    pub arguments: Vec<OsString>,
    /// The courier's end of its channel.
    pub courier: Channel,
    /// For a caller without privileges.
    pub user_namespace: Option<BorrowedFd<'a>>,
    pub no_pivot: bool,
}

/// A running bwrap, which is killed if this is dropped.
pub struct Bwrap {
    path: PathBuf,
    monitor: Child,
    errors: PipeReader,
}

/// The other end of bwrap's fd 4.
pub struct EnvPipe(PipeWriter);

impl EnvPipe {
    pub fn send(mut self, env: &Env) {
        // If bwrap stops reading, `Bwrap::finish` finds out why.
        let _ = self.0.write_all(&env::to_arguments(env));
    }
}

impl Bwrap {
    pub fn spawn(launch: Launch) -> Result<(Self, EnvPipe)> {
        let path = command::find()?;
        log::debug(format_args!("running {path:?} {:?}", launch.arguments));
        let words = [path.clone().into()].into_iter().chain(launch.arguments);
        let words = words.map(|word| CString::new(word.into_vec()));
        let words = words.collect::<Result<Vec<_>, _>>()?;
        let (errors, error_writer) = io::pipe().context("make a pipe")?;
        let (env_reader, env_writer) = io::pipe().context("make a pipe")?;

        let (program, procfs) = (courier::program().context("store the courier")?, Procfs::open()?);
        let mut fds = vec![(env_reader.as_fd(), ENV_FD), (program.as_fd(), COURIER_FD)];
        fds.push((launch.courier.as_fd(), courier::CHANNEL_FD));
        fds.push((procfs.as_fd(), courier::PROCFS_FD));
        fds.extend([1, 2].map(|stream| (error_writer.as_fd(), stream)));
        fds.extend(launch.user_namespace.map(|fd| (fd, USER_NAMESPACE_FD)));
        // Only root can prepare for it. Anyone else pivots, which isolates no less.
        let no_pivot = launch.no_pivot && launch.user_namespace.is_none();
        let monitor = Child::spawn_group(|| become_bwrap(&words, &fds, no_pivot))?;
        Ok((Self { path, monitor, errors }, EnvPipe(env_writer)))
    }

    /// Waits until the courier has delivered and nothing of bwrap is left.
    pub fn finish(mut self) -> Result<()> {
        let exit = self.monitor.wait()?;
        if exit == Exit::Code(0) {
            return Ok(());
        }
        let mut said = String::new();
        (&self.errors).take(4096).read_to_string(&mut said).ok();
        Err(explain_failure(&self.path, exit, said.trim()))
    }
}

fn become_bwrap(
    words: &[CString],
    fds: &[(BorrowedFd, i32)],
    no_pivot: bool,
) -> Result<Infallible> {
    sys::fd::arrange(fds, 3)?;
    // A dump would hold the environment.
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    // bwrap refuses to run with capabilities unless it is root.
    rustix::thread::clear_ambient_capability_set()?;
    if no_pivot {
        cover_initramfs().context("--no-pivot")?;
    }
    let no_env = Strings::from_iter([]);
    Err(sys::process::exec(&words[0], &words.into(), &no_env))
        .with_context(|| format!("run {:?}", words[0]))
}

/// bwrap always pivots, which an initramfs forbids. A bind of it, moved on top, allows it.
fn cover_initramfs() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    let slave = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    mount_change("/", slave)?;
    mount_bind_recursive("/", "/tmp")?;
    chdir("/tmp")?;
    mount_move(".", "/")?;
    Ok(chroot(".")?)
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
