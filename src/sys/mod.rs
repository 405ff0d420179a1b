//! Safe wrappers for the system calls that nix and rustix lack. All `unsafe` code is here.
#![allow(unsafe_code)]

pub mod attributes;
pub mod bpf;
pub mod clone;
// A program of its own, named here for rustfmt.
#[cfg(false)]
mod courier;
pub mod entry;
pub mod fd;
pub mod filters;
pub mod mount;
pub mod namespace;
pub mod process;
pub mod resolver;
pub mod signal;
pub mod spawn;

use rustix::io::{Errno, Result};

/// Turns the C convention, -1 and `errno`, into a `Result`.
fn check(returned: impl Into<i64>) -> Result<i64> {
    match returned.into() {
        -1 => Err(Errno::from_raw_os_error(nix::errno::Errno::last_raw())),
        value => Ok(value),
    }
}

/// For a call made directly, which leaves `errno` alone.
fn check_direct(returned: std::result::Result<usize, syscalls::Errno>) -> Result<usize> {
    returned.map_err(|errno| Errno::from_raw_os_error(errno.into_raw()))
}
