//! The runtime's side of `runbw init`: starting it, and the talk drawn in `init::protocol`.

use std::convert::Infallible;
use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::CWD;
use rustix::process::Pid;
use serde::Serialize;

use super::handover::Mode;
use crate::cgroup::Entrance;
use crate::config::namespaces::Kind;
use crate::foreground::{self, Pipes, Streams};
use crate::host::channel::{Channel, Fds, Received};
use crate::host::child::Child;
use crate::init::protocol::{Creation, Permit, Proceed, Report};
use crate::process::{credentials, namespaces};
use crate::seccomp::Filter;
use crate::state::gate::Waiting;
use crate::sys::mount::{Change, Depth};
use crate::{init, sys};

pub struct Launch<'a> {
    /// For a caller who has no privileges outside it.
    pub user_namespace: Option<BorrowedFd<'a>>,
    pub preserved_fds: u32,
    pub terminal: bool,
    pub mode: Mode,
}

pub struct Init {
    pub channel: Channel,
    /// Exits once it has forked the process that stays.
    parent: Child,
    mode: Mode,
}

/// A process in a container, with what a foreground verb needs to attend to it.
pub struct Launched {
    pub process: Child,
    pub pipes: Pipes,
    pub master: Option<OwnedFd>,
}

impl Init {
    pub fn spawn(launch: &Launch) -> Result<(Self, Pipes)> {
        let channel_fd = 3 + launch.preserved_fds as RawFd;
        if let Some(number) = (3..channel_fd).find(|&number| !sys::fd::is_inherited(number)) {
            bail!("--preserve-fds: descriptor {number} is not open");
        }
        let relayed = launch.mode == Mode::Foreground && !launch.terminal;
        let (pipes, streams) = if relayed { Pipes::new()? } else { Default::default() };
        foreground::share_pipes(&streams);
        let ((channel, theirs), runbw) = (Channel::pair()?, own_file()?);
        let parent = Child::spawn(|| become_init(launch, &runbw, &theirs, channel_fd, &streams))?;
        Ok((Self { channel, parent, mode: launch.mode }, pipes))
    }

    pub fn pid(&self) -> Pid {
        self.parent.pid()
    }

    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd]) -> Result<()> {
        self.channel.send(message, fds)
    }

    pub fn send_bytes(&self, bytes: &[u8]) -> Result<()> {
        self.channel.send_bytes(bytes, &[])
    }

    pub fn permit(
        &self,
        entrance: Option<Entrance>,
        filter: Option<&Filter>,
        creation: Option<(Creation, Waiting)>,
    ) -> Result<()> {
        let (creation, gate) = creation.unzip();
        let (unified, tasks) = entrance.map(|way| (way.unified, way.tasks)).unwrap_or_default();
        let foreground = self.mode == Mode::Foreground;
        let permit = Permit {
            unified: unified.is_some(),
            filter: filter.cloned(),
            bare_newlines: foreground && !rustix::termios::isatty(rustix::stdio::stdout()),
            foreground,
            creation,
        };
        let cgroups = unified.iter().chain(&tasks).map(AsFd::as_fd);
        self.send(&permit, &gate.iter().map(AsFd::as_fd).chain(cgroups).collect::<Vec<_>>())
    }

    /// The process that stays, which is this one's child.
    pub fn await_birth(&mut self) -> Result<(Child, Fds)> {
        let Some(Received { message, fds, sender }) = self.channel.receive()? else {
            bail!("the container's process ended as it started (is a limit too low?)");
        };
        let process = sender.filter(|&pid| pid != self.pid()).map(Child::adopt);
        match (message, process) {
            (Report::Born, Some(process)) => Ok((process, fds)),
            (Report::Failed(cause), _) => Err(anyhow!(cause)),
            _ => bail!("runbw init broke the protocol"),
        }
    }

    pub fn proceed(&self) -> Result<()> {
        self.send(&Proceed, &[])
    }

    /// Hands each report to `answer` until the process is ready.
    pub fn await_ready(
        &self,
        process: &mut Child,
        mut answer: impl FnMut(Report, Fds) -> Result<()>,
    ) -> Result<()> {
        loop {
            match self.channel.receive()? {
                Some(Received { message: Report::Ready, .. }) => return Ok(()),
                Some(Received { message: Report::Failed(cause), .. }) => bail!(cause),
                Some(Received { message, fds, .. }) => answer(message, fds)?,
                None => bail!(
                    "the container's process {} during its set-up \
                     (is the memory limit too low, or the seccomp profile too strict?)",
                    process.wait()?
                ),
            }
        }
    }

    /// The channel closes with the exec.
    pub fn await_exec(&self) -> Result<()> {
        match self.channel.receive()? {
            Some(Received { message: Report::Failed(cause), .. }) => bail!(cause),
            _ => Ok(()),
        }
    }
}

fn become_init(
    launch: &Launch,
    runbw: &Path,
    channel: &Channel,
    channel_fd: RawFd,
    streams: &Streams,
) -> Result<Infallible> {
    if let Some(namespace) = launch.user_namespace {
        namespaces::join(Kind::User, namespace)?;
        namespaces::make(Kind::Mount)?;
        credentials::keep_capabilities_across_exec()?;
    }
    // The container can reach this file through /proc/PID/exe, and must not be able to change it.
    let view = sys::mount::clone(CWD, runbw, Depth::Top)
        .and_then(|view| sys::mount::change(&view, Depth::Top, Change::READ_ONLY).map(|()| view))
        .with_context(|| format!("make a read-only view of {runbw:?}"))?;
    let view = rustix::io::fcntl_dupfd_cloexec(view, channel_fd + 1)?;
    let streams = streams.iter().map(|(stream, number)| (stream.as_fd(), *number));
    let places: Vec<_> = streams.chain([(channel.as_fd(), channel_fd)]).collect();
    sys::fd::arrange(&places, channel_fd)?;
    let words = ["runbw", init::VERB, &channel_fd.to_string()].map(CString::new);
    let words = words.into_iter().collect::<Result<Vec<_>, _>>()?;
    Err(sys::process::exec_file(view.as_fd(), &words[..].into())).context("run runbw init")
}

fn own_file() -> Result<std::path::PathBuf> {
    let path = std::env::current_exe().context("find runbw's own file in /proc/self/exe")?;
    ensure!(!path.to_string_lossy().ends_with(" (deleted)"), "runbw was replaced as it ran");
    Ok(path)
}
