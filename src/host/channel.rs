//! Messages, with descriptors, between runbw's own processes.

use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg, sockopt,
};
use rustix::process::Pid;
use serde::{Serialize, de::DeserializeOwned};

const MAX_FDS: usize = 64;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_FDS), ScmCredentials(1));

/// One end of a socket pair. A message is its length in four bytes, then JSON.
pub struct Channel(UnixStream);

pub struct Received<T> {
    pub message: T,
    pub fds: Fds,
    /// Set on the first end of a `pair`, in the receiver's pid namespace.
    pub sender: Option<Pid>,
}

/// The descriptors of a message, in the order they were sent.
pub struct Fds(std::vec::IntoIter<OwnedFd>);

impl Fds {
    pub fn take_one(&mut self) -> Result<OwnedFd> {
        self.0.next().context("a message lacks its descriptor")
    }

    pub fn take_if(&mut self, present: bool) -> Result<Option<OwnedFd>> {
        present.then(|| self.take_one()).transpose()
    }

    pub fn rest(self) -> std::vec::IntoIter<OwnedFd> {
        self.0
    }
}

impl Channel {
    pub fn pair() -> Result<(Self, Self)> {
        let (first, second) = UnixStream::pair().context("make a socket pair")?;
        sockopt::set_socket_passcred(&first, true)?;
        Ok((Self(first), Self(second)))
    }

    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd]) -> Result<()> {
        let mut frame = vec![0; 4];
        serde_json::to_writer(&mut frame, message)?;
        self.send_frame(frame, fds)
    }

    pub fn send_bytes(&self, bytes: &[u8], fds: &[BorrowedFd]) -> Result<()> {
        self.send_frame([&[0; 4], bytes].concat(), fds)
    }

    fn send_frame(&self, mut frame: Vec<u8>, fds: &[BorrowedFd]) -> Result<()> {
        let length = u32::try_from(frame.len() - 4)?;
        frame[..4].copy_from_slice(&length.to_ne_bytes());
        match send_with_fds(&self.0, &frame, fds) {
            // The next `receive` finds out why the other end has left.
            Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => Ok(()),
            sent => sent.context("send a message"),
        }
    }

    /// `None` once the other end is closed.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<Option<Received<T>>> {
        let Some(Received { message, fds, sender }) = self.receive_bytes()? else {
            return Ok(None);
        };
        Ok(Some(Received { message: serde_json::from_slice(&message)?, fds, sender }))
    }

    pub fn receive_bytes(&self) -> Result<Option<Received<Vec<u8>>>> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
        // A wait in `recvmsg` is also woken, in vain, each time that the other end reads.
        let _ = poll(&mut [PollFd::new(self, PollFlags::IN)], None);
        let header = retry_on_intr(|| {
            recvmsg(&self.0, &mut [IoSliceMut::new(&mut length)], &mut control, flags)
        });
        let header = match header {
            Ok(header) if header.bytes == length.len() => header,
            Ok(_) | Err(Errno::CONNRESET) => return Ok(None),
            Err(errno) => return Err(errno).context("receive a message"),
        };
        ensure!(!header.flags.contains(ReturnFlags::CTRUNC), "too many open files");
        let (mut fds, mut sender) = (Vec::new(), None);
        for part in control.drain() {
            match part {
                RecvAncillaryMessage::ScmRights(rights) => fds.extend(rights),
                RecvAncillaryMessage::ScmCredentials(credentials) => sender = Some(credentials.pid),
                _ => {}
            }
        }
        let mut message = vec![0; u32::from_ne_bytes(length) as usize];
        (&self.0).read_exact(&mut message).context("receive a message")?;
        Ok(Some(Received { message, fds: Fds(fds.into_iter()), sender }))
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0.into()
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Without descriptors this is a plain `write`, which every seccomp profile allows.
pub fn send_with_fds(socket: impl AsFd, mut bytes: &[u8], fds: &[BorrowedFd]) -> io::Result<()> {
    if !fds.is_empty() {
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(Errno::TOOMANYREFS.into());
        }
        let send = || sendmsg(&socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL);
        bytes = &bytes[retry_on_intr(send)?..];
    }
    while !bytes.is_empty() {
        bytes = &bytes[retry_on_intr(|| rustix::io::write(&socket, bytes))?..];
    }
    Ok(())
}

/// Hands a descriptor to whoever listens at `path`, such as an engine's console socket.
pub fn deliver(path: &Path, bytes: &[u8], fd: BorrowedFd) -> Result<()> {
    let deliver = || {
        // A socket's address holds 107 bytes; a path through its descriptor always fits.
        let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        send_with_fds(UnixStream::connect(crate::host::procfs::path_of(&file))?, bytes, &[fd])
    };
    deliver().with_context(|| format!("connect to {path:?}"))
}
