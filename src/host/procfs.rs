//! The host's /proc, by descriptor, so that it stays in reach after the mounts have changed.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags, openat};

use super::file::read_all;

pub struct Procfs(OwnedFd);

impl Procfs {
    pub fn open() -> Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::open("/proc", flags, Mode::empty()).context("open /proc")?))
    }

    pub fn file(&self, path: impl AsRef<Path>, access: OFlags) -> io::Result<File> {
        Ok(openat(&self.0, path.as_ref(), access | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        read_all(self.file(path, OFlags::RDONLY)?)
    }

    pub fn text(&self, path: &str) -> Result<String> {
        let bytes = self.read(path).with_context(|| format!("read /proc/{path}"))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// One `write`, as the kernel wants it.
    pub fn write(&self, path: impl AsRef<Path>, text: &str) -> io::Result<()> {
        rustix::io::write(self.file(path, OFlags::WRONLY)?, text.as_bytes())?;
        Ok(())
    }
}

impl From<OwnedFd> for Procfs {
    fn from(dir: OwnedFd) -> Self {
        Self(dir)
    }
}

impl From<Procfs> for OwnedFd {
    fn from(procfs: Procfs) -> Self {
        procfs.0
    }
}

impl AsFd for Procfs {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A short path to an open file, for calls that take no descriptor.
pub fn path_of(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// A number from a `stat` file, counted as in proc_pid_stat(5). Field 2 is a name in brackets,
/// which the process chooses, so this serves only those after it.
pub fn stat_field(stat: &[u8], number: usize) -> Option<u64> {
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(after_name).ok()?.split_ascii_whitespace().nth(number - 3)?.parse().ok()
}
