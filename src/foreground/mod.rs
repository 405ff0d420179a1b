//! Standing in for a process while it runs: its signals, its streams and its terminal.

mod pipes;
mod relay;
mod terminal;

use std::os::fd::OwnedFd;
use std::rc::Rc;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{ioctl_fionbio, retry_on_intr};
use rustix::process::Pid;
use rustix::stdio::{stdin, stdout};

pub use self::pipes::{Pipes, Streams, share_pipes};
use self::relay::{Relay, Step};
use self::terminal::RawMode;
pub use self::terminal::size as terminal_size;
use crate::host::child::{Child, Exit};
use crate::host::pidfd::PidFd;
use crate::sys::signal::{self, Signal};

/// Says whether Ctrl-C should kill this process, which as pid 1 might never hear of it.
pub type Interrupt = fn(Pid) -> bool;

const INTERRUPTED: Exit = Exit::Signal(libc::SIGINT as u8);

pub struct Foreground {
    process: Child,
    signals: OwnedFd,
    input: Option<Relay>,
    outputs: Vec<Relay>,
    /// Of the container's terminal, if it has one.
    master: Option<Rc<OwnedFd>>,
    _raw_mode: Option<RawMode>,
    interrupt: Option<Interrupt>,
}

impl Foreground {
    /// From here on, signals to this process wait for `wait`.
    pub fn attend(
        process: Child,
        pipes: Pipes,
        master: Option<OwnedFd>,
        interrupt: Option<Interrupt>,
    ) -> Result<Self> {
        signal::block_all();
        let signals = signal::readiness().context("watch for signals")?;
        let master = master.map(Rc::new);
        let keys = master.clone().or(pipes.input.map(Rc::new));
        keys.as_ref().map_or(Ok(()), |keys| ioctl_fionbio(keys, true))?;
        let screen = master.clone().map(|master| (master, stdout()));
        let outputs = pipes.outputs.into_iter().map(|(pipe, stream)| (Rc::new(pipe), stream));
        Ok(Self {
            process,
            signals,
            input: keys.map(|keys| Relay::new(Rc::new(stdin()), keys)),
            outputs: outputs
                .chain(screen)
                .map(|(from, to)| Relay::new(from, Rc::new(to)))
                .collect(),
            _raw_mode: master.is_some().then(RawMode::enter).transpose()?.flatten(),
            master,
            interrupt,
        })
    }

    /// Passes signals and streams on until the process exits.
    pub fn wait(mut self) -> Result<Exit> {
        // Its SIGCHLD may have come before signals were held back.
        let mut exit = self.process.try_wait()?;
        loop {
            if let Some(exit) = exit {
                self.outputs.iter_mut().for_each(Relay::drain);
                return Ok(exit);
            }
            exit = self.pass_what_is_ready()?;
        }
    }

    /// Waits until there is something. Like the steps below, it returns the exit once there is one.
    fn pass_what_is_ready(&mut self) -> Result<Option<Exit>> {
        let relays = self.outputs.iter().chain(&self.input).map(Relay::wanted);
        let mut fds: Vec<_> =
            [PollFd::new(&self.signals, PollFlags::IN)].into_iter().chain(relays).collect();
        retry_on_intr(|| poll(&mut fds, None))?;
        let ready: Vec<_> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        let (outputs, input) = ready[1..].split_at(self.outputs.len());
        self.pass_output(outputs);
        match (ready[0], input) {
            (true, _) => self.pass_signal(signal::next()?),
            (_, [true]) => self.pass_input(),
            _ => Ok(None),
        }
    }

    /// `ready` has a flag for each of the outputs. Those that have ended are dropped.
    fn pass_output(&mut self, ready: &[bool]) {
        let mut ready = ready.iter();
        self.outputs.retain_mut(|relay| {
            let step = if ready.next() == Some(&true) { relay.step() } else { Step::Other };
            // Closing its pipe or its terminal lets the program find out.
            if matches!(step, Step::ReaderLeft) && self.master.take().is_some() {
                self.input = None;
            }
            !matches!(step, Step::SourceEnded | Step::ReaderLeft)
        });
    }

    fn pass_input(&mut self) -> Result<Option<Exit>> {
        match (self.input.as_mut().map(Relay::step), &self.master) {
            (Some(Step::SourceEnded | Step::ReaderLeft), _) => self.input = None,
            (Some(Step::Read(keys)), Some(master))
                if self.interrupt.is_some()
                    && terminal::interrupts(master, keys, self.process.pid()) =>
            {
                return self.end_if_deaf();
            }
            _ => {}
        }
        Ok(None)
    }

    fn pass_signal(&mut self, signal: Signal) -> Result<Option<Exit>> {
        match (signal, &self.master) {
            (Signal::CHILD, _) => return self.process.try_wait(),
            (Signal::PIPE, _) => {}
            (Signal::WINDOW_CHANGE, Some(master)) => terminal::copy_size(master),
            (Signal::INTERRUPT, _) if self.interrupt.is_some() => {
                let exit = self.end_if_deaf()?;
                if exit.is_none()
                    && let Some(process) = PidFd::open(self.process.pid())?
                {
                    process.interrupt()?;
                }
                return Ok(exit);
            }
            _ => self.process.signal(signal)?,
        }
        Ok(None)
    }

    /// Kills a process that Ctrl-C should end but cannot reach.
    fn end_if_deaf(&mut self) -> Result<Option<Exit>> {
        if !self.interrupt.is_some_and(|should_end| should_end(self.process.pid())) {
            return Ok(None);
        }
        self.process.signal(Signal::KILL)?;
        self.process.wait().map(|_| Some(INTERRUPTED))
    }
}
