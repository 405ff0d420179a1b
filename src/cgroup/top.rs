//! A handle on the top of the hierarchies, for work in each of them: the walk there is slow.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};

use super::TOP;

pub struct Top(Option<OwnedFd>);

impl Top {
    /// Removal must work when descriptors have run out, so a failure only leaves the long way.
    pub fn open() -> Self {
        Self(rustix::fs::open(TOP, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok())
    }

    pub fn make_dir(&self, dir: &Path) -> rustix::io::Result<()> {
        let (from, rest) = self.way_to(dir);
        rustix::fs::mkdirat(from, rest, 0o755.into())
    }

    pub fn remove_dir(&self, dir: &Path) -> rustix::io::Result<()> {
        let (from, rest) = self.way_to(dir);
        rustix::fs::unlinkat(from, rest, AtFlags::REMOVEDIR)
    }

    pub fn open_to_write(&self, path: &Path) -> Result<OwnedFd> {
        let (from, rest) = self.way_to(path);
        rustix::fs::openat(from, rest, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())
            .with_context(|| format!("open {path:?}"))
    }

    fn way_to<'a>(&self, path: &'a Path) -> (BorrowedFd<'_>, &'a Path) {
        match (&self.0, path.strip_prefix(TOP)) {
            (Some(top), Ok(rest)) if rest != "" => (top.as_fd(), rest),
            _ => (CWD, path),
        }
    }
}
