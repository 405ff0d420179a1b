//! The runtime's side of `runbw init`: starting it, and the talk drawn in `init::protocol`.

use std::convert::Infallible;
use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use oci_spec::runtime::State;
use rustix::fs::CWD;
use rustix::process::Pid;

use super::handover::{self, Handover, Mode};
use crate::cgroup::Entrance;
use crate::config::namespaces::Kind;
use crate::foreground::{self, Pipes, Streams};
use crate::host::channel::{Channel, Fds, Received};
use crate::host::child::Child;
use crate::host::pidfd::PidFd;
use crate::init::protocol::{Permit, Proceed, Report, Task};
use crate::process::{credentials, namespaces};
use crate::seccomp::Filter;
use crate::state::Listener;
use crate::sys::mount::{Change, Depth};
use crate::{init, sys};

pub struct Launch<'a> {
    pub task: Task,
    /// For a caller who has no privileges outside it.
    pub user_namespace: Option<BorrowedFd<'a>>,
    pub new_network: bool,
    pub preserved_fds: u32,
    pub terminal: bool,
    pub mode: Mode,
}

pub struct Init {
    pub channel: Channel,
    /// Exits as the process that stays is born.
    parent: Child,
    pipes: Pipes,
    mode: Mode,
}

/// The process that stays, during its set-up. It is this one's child.
pub struct Born {
    process: Child,
    pub pidfd: PidFd,
    master: Option<OwnedFd>,
}

/// A process in a container, with what a foreground verb needs to attend to it.
pub struct Launched {
    pub process: Child,
    pub pipes: Pipes,
    /// Of its terminal, if that is for runbw to drive.
    pub master: Option<OwnedFd>,
}

impl Init {
    pub fn spawn(launch: &Launch) -> Result<Self> {
        let channel_fd = 3 + launch.preserved_fds as RawFd;
        if let Some(number) = (3..channel_fd).find(|&number| !sys::fd::is_inherited(number)) {
            bail!("--preserve-fds: descriptor {number} is not open");
        }
        let relayed = launch.mode == Mode::Foreground && !launch.terminal;
        let (pipes, streams) = if relayed { Pipes::new()? } else { Default::default() };
        foreground::share_pipes(&streams);
        let ((channel, theirs), runbw) = (Channel::pair()?, own_file()?);
        let parent = Child::spawn(|| become_init(launch, &runbw, &theirs, channel_fd, &streams))?;
        Ok(Self { channel, parent, pipes, mode: launch.mode })
    }

    pub fn pid(&self) -> Pid {
        self.parent.pid()
    }

    pub fn permit(&self, entrance: Option<Entrance>, filter: Option<&Filter>) -> Result<()> {
        let (unified, tasks) = entrance.map(|way| (way.unified, way.tasks)).unwrap_or_default();
        let foreground = self.mode == Mode::Foreground;
        let permit = Permit {
            unified: unified.is_some(),
            filter: filter.cloned(),
            bare_newlines: foreground && !rustix::termios::isatty(rustix::stdio::stdout()),
            foreground,
        };
        let cgroups: Vec<_> = unified.iter().chain(&tasks).map(AsFd::as_fd).collect();
        self.channel.send(&permit, &cgroups)
    }

    pub fn await_birth(&self) -> Result<(Born, Fds)> {
        let Some(Received { message, fds, sender }) = self.channel.receive()? else {
            bail!("the container's process ended as it started (is a limit too low?)");
        };
        let process = sender.filter(|&pid| pid != self.pid()).map(Child::adopt);
        match (message, process) {
            (Report::Born, Some(process)) => {
                let pidfd = PidFd::open(process.pid())?.context("the process is gone")?;
                Ok((Born { process, pidfd, master: None }, fds))
            }
            (Report::Failed(cause), _) => Err(anyhow!(cause)),
            _ => bail!(Report::OUT_OF_TURN),
        }
    }

    pub fn proceed(&self) -> Result<()> {
        self.channel.send(&Proceed, &[])
    }

    /// Passes on the terminal and seccomp's descriptor. At any other report the process has
    /// stopped, and goes on when `answer` returns.
    pub fn await_ready(
        &self,
        born: &mut Born,
        handover: &Handover,
        listener: Option<(&Listener, State)>,
        mut answer: impl FnMut(Report) -> Result<()>,
    ) -> Result<()> {
        while let Some(Received { message, mut fds, .. }) = self.channel.receive()? {
            match message {
                Report::Ready => return Ok(()),
                Report::Failed(cause) => bail!(cause),
                Report::Discard => drop(fds),
                Report::Terminal => born.master = handover.terminal(fds.take_one()?)?,
                Report::Listener => {
                    handover::listener(listener.as_ref(), fds.take_one()?, born.pidfd.pid)?;
                }
                stopped => answer(stopped).and_then(|()| self.proceed())?,
            }
        }
        bail!(
            "the container's process {} during its set-up \
             (is the memory limit too low, or the seccomp profile too strict?)",
            born.process.wait()?
        )
    }

    /// The channel closes with the exec.
    pub fn await_exec(&self) -> Result<()> {
        match self.channel.receive()? {
            Some(Received { message: Report::Failed(cause), .. }) => bail!(cause),
            _ => Ok(()),
        }
    }

    pub fn leave(self, Born { process, master, .. }: Born) -> Launched {
        Launched { process, pipes: self.pipes, master }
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
    if launch.new_network {
        namespaces::make(Kind::Network)?;
    }
    // The container can reach this file through /proc/PID/exe, and must not be able to change it.
    let view = sys::mount::clone(CWD, runbw, Depth::Top)
        .and_then(|view| sys::mount::change(&view, Depth::Top, Change::READ_ONLY).map(|()| view))
        .with_context(|| format!("make a read-only view of {runbw:?}"))?;
    // No handle on it may outlast the exec: while one does, the view can be made writable.
    let view = rustix::io::fcntl_dupfd_cloexec(view, channel_fd + 1)?;
    let streams = streams.iter().map(|(stream, number)| (stream.as_fd(), *number));
    let places: Vec<_> = streams.chain([(channel.as_fd(), channel_fd)]).collect();
    sys::fd::arrange(&places, channel_fd)?;
    let words =
        ["runbw", init::VERB, launch.task.word(), &channel_fd.to_string()].map(CString::new);
    let words = words.into_iter().collect::<Result<Vec<_>, _>>()?;
    Err(sys::process::exec_file(view.as_fd(), &words[..].into())).context("run runbw init")
}

fn own_file() -> Result<PathBuf> {
    let path = std::env::current_exe().context("find runbw's own file in /proc/self/exe")?;
    ensure!(!path.to_string_lossy().ends_with(" (deleted)"), "runbw was replaced as it ran");
    Ok(path)
}
