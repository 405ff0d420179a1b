//! How a layer deletes what the layers below it wrote: an entry `.wh.NAME` removes `NAME`, and
//! `.wh..wh..opq` empties its directory.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, AtFlags, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::{modified, times};

pub const PREFIX: &[u8] = b".wh.";
pub const OPAQUE: &[u8] = b".wh..wh..opq";

/// What the current layer wrote, which its own whiteouts spare. It holds hashes of (directory's
/// inode, name), which take less memory than paths and see through links.
#[derive(Default)]
pub struct Written {
    hasher: RandomState,
    hashes: HashSet<u64>,
}

impl Written {
    pub fn add(&mut self, directory: u64, name: &OsStr) {
        self.hashes.insert(self.hasher.hash_one((directory, name)));
    }

    fn has(&self, directory: u64, name: &OsStr) -> bool {
        self.hashes.contains(&self.hasher.hash_one((directory, name)))
    }
}

/// Removes `name` and all below it, but for what is `spared` and the directories that hold it.
pub fn remove(dir: BorrowedFd, inode: u64, name: &OsStr, spared: &Written) -> Result<()> {
    let directory = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let flags = match fs::openat(dir, name, directory, Mode::empty()) {
        Ok(below) => clear(below.as_fd(), spared).map(|()| AtFlags::REMOVEDIR)?,
        Err(Errno::NOTDIR | Errno::LOOP) => AtFlags::empty(),
        Err(Errno::NOENT) => return Ok(()),
        Err(error) => return Err(error),
    };
    if spared.has(inode, name) {
        return Ok(());
    }
    match fs::unlinkat(dir, name, flags) {
        Err(Errno::NOTEMPTY) => Ok(()),
        result => result,
    }
}

pub fn clear(dir: BorrowedFd, spared: &Written) -> Result<()> {
    let stat = fs::fstat(dir)?;
    for child in fs::Dir::read_from(dir)? {
        let child = child?;
        let name = OsStr::from_bytes(child.file_name().to_bytes());
        if name != "." && name != ".." {
            remove(dir, stat.st_ino, name, spared)?;
        }
    }
    fs::futimens(dir, &times(modified(&stat)))
}
