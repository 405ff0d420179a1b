//! Descriptors by number, which is how they cross an `exec`.

use std::os::fd::{AsFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};

use rustix::io::{Result, fcntl_dupfd_cloexec};
use syscalls::{Sysno, syscall};

use super::{check, check_direct};

const MAX_PLACES: usize = 8;

/// Takes a descriptor that the parent left open for this program. Call it once per number.
pub fn inherit(number: RawFd) -> Result<OwnedFd> {
    // SAFETY: sets a flag, and fails if the number is not open.
    check(unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) })?;
    // SAFETY: it is open, and came from the parent, so nothing else in this program owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}

/// Whether the caller passed this descriptor in: runbw's own all close on exec.
pub fn is_inherited(number: RawFd) -> bool {
    // SAFETY: only reads a flag.
    unsafe { libc::fcntl(number, libc::F_GETFD) == 0 }
}

/// In a child about to exec: gives each descriptor its number, and marks every other one from
/// `first_closed` up to close on exec. It touches neither the heap nor `errno`.
pub fn arrange(places: &[(impl AsFd, RawFd)], first_closed: RawFd) -> Result<()> {
    // Copy them out of the way first, so that placing one cannot overwrite the next.
    let above = places.iter().map(|(_, number)| number + 1).max().unwrap_or(0);
    let mut copies = [0; MAX_PLACES];
    for (index, (fd, _)) in places.iter().enumerate() {
        copies[index] = fcntl_dupfd_cloexec(fd, above)?.into_raw_fd();
    }
    let mark = libc::CLOSE_RANGE_CLOEXEC;
    // SAFETY: only sets flags.
    check_direct(unsafe { syscall!(Sysno::close_range, first_closed, RawFd::MAX, mark) })?;
    for (copy, (_, number)) in copies.into_iter().zip(places) {
        // SAFETY: whatever owned `number` is not used again before the exec or the exit.
        check_direct(unsafe { syscall!(Sysno::dup3, copy, *number, 0) })?;
    }
    Ok(())
}
