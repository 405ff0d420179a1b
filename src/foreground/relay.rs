//! Copying from one stream to another, a step at a time, so that a reader who stalls holds up
//! neither the other streams nor the signals.

use std::os::fd::AsFd;
use std::rc::Rc;

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, fstat};
use rustix::io::{Errno, read, write};

const BUFFER_BYTES: usize = 64 << 10;
/// No pipe holds more by default. What comes beyond it after the exit is a daemon's.
const MAX_BACKLOG_BYTES: usize = 1 << 20;

type Stream = Rc<dyn AsFd>;

pub struct Relay {
    from: Stream,
    to: Stream,
    /// How much `to` takes without blocking, once it is ready.
    portion: usize,
    buffer: Vec<u8>,
    sent: usize,
}

pub enum Step<'a> {
    Read(&'a [u8]),
    Other,
    SourceEnded,
    ReaderLeft,
}

impl Relay {
    pub fn new(from: Stream, to: Stream) -> Self {
        let kind = fstat(&to).map(|status| FileType::from_raw_mode(status.st_mode));
        let portion = if kind == Ok(FileType::RegularFile) { BUFFER_BYTES } else { libc::PIPE_BUF };
        Self { from, to, portion, buffer: Vec::with_capacity(BUFFER_BYTES), sent: 0 }
    }

    /// What the next step waits for.
    pub fn wanted(&self) -> PollFd<'_> {
        match self.is_empty() {
            true => PollFd::new(&self.from, PollFlags::IN),
            false => PollFd::new(&self.to, PollFlags::OUT),
        }
    }

    pub fn step(&mut self) -> Step<'_> {
        if self.is_empty() {
            self.buffer.clear();
            self.sent = 0;
            return match read(&self.from, spare_capacity(&mut self.buffer)) {
                Ok(1..) => Step::Read(&self.buffer),
                Err(Errno::AGAIN | Errno::INTR) => Step::Other,
                // A terminal reports its end as an error.
                Ok(0) | Err(_) => Step::SourceEnded,
            };
        }
        let rest = &self.buffer[self.sent..];
        match write(&self.to, &rest[..rest.len().min(self.portion)]) {
            Ok(count) => self.sent += count,
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(_) => return Step::ReaderLeft,
        }
        Step::Other
    }

    /// Passes on what has been written. Does not wait for the end, which a daemon may put off.
    pub fn drain(&mut self) {
        let (mut backlog, at_once) = (0, Timespec::default());
        while backlog <= MAX_BACKLOG_BYTES
            && poll(&mut [self.wanted()], self.is_empty().then_some(&at_once)) != Ok(0)
        {
            match self.step() {
                Step::Read(bytes) => backlog += bytes.len(),
                Step::Other => {}
                Step::SourceEnded | Step::ReaderLeft => return,
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.sent == self.buffer.len()
    }
}
