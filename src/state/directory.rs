//! One container's directory: its lock and its files.

use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{self, AtFlags, FlockOperation, Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::{ContainerId, Record, Template, gate};
use crate::host::file::read_all;

const STATE: &str = "state.json";
const TEMPLATE: &str = "exec.json";
const DRAFT: &str = "draft";
const COVERED: &str = "covered";
const FILES: [&str; 6] = [gate::NAME, gate::UNFINISHED, COVERED, DRAFT, TEMPLATE, STATE];

pub struct Directory {
    fd: OwnedFd,
    pub path: PathBuf,
}

#[derive(Clone, Copy)]
pub enum Lock {
    Exclusive,
    Shared,
    /// Exclusive, without waiting.
    IfFree,
}

/// A state file that says nothing, as opposed to one that this runbw is too old for.
#[derive(Debug)]
pub struct Unreadable(PathBuf);

/// The contents of exec.json. A reader skips the half that it does not need.
#[derive(Serialize, Deserialize)]
struct ForExec<R, T> {
    record: R,
    template: T,
}

impl Directory {
    pub const NOTIFY: &str = "notify";

    pub(super) fn open(root: &OwnedFd, root_path: &Path, id: &ContainerId) -> Result<Option<Self>> {
        let path = root_path.join(&**id);
        let fd = open_private(root, Path::new(&**id)).with_context(|| format!("open {path:?}"))?;
        Ok(fd.map(|fd| Self { fd, path }))
    }

    /// Returns whether the lock was taken, and the directory is still there.
    pub fn lock(&self, lock: Lock) -> Result<bool> {
        let operation = match lock {
            Lock::Exclusive => FlockOperation::LockExclusive,
            Lock::Shared => FlockOperation::LockShared,
            Lock::IfFree => FlockOperation::NonBlockingLockExclusive,
        };
        match retry_on_intr(|| fs::flock(self, operation)) {
            Err(Errno::WOULDBLOCK) => return Ok(false),
            locked => locked.with_context(|| format!("lock {:?}", self.path))?,
        }
        Ok(fs::fstat(self)?.st_nlink > 0)
    }

    pub fn unlock(&self) -> Result<()> {
        Ok(fs::flock(self, FlockOperation::Unlock)?)
    }

    /// Whether any verb, this one included, is changing the container.
    pub(super) fn is_busy(&self) -> bool {
        let probe = self.file(".", OFlags::RDONLY);
        probe.and_then(|dir| fs::flock(dir, FlockOperation::NonBlockingLockShared)).is_err()
    }

    pub(super) fn is_unused(&self) -> bool {
        fs::statat(self, STATE, AtFlags::SYMLINK_NOFOLLOW).is_err_and(|errno| errno == Errno::NOENT)
    }

    pub fn record(&self) -> Result<Option<Record>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Some(bytes) = self.read(STATE)? else { return Ok(None) };
        let record = serde_json::from_slice::<Record>(&bytes);
        let version = match &record {
            Ok(record) => Some(record.version),
            Err(_) => serde_json::from_slice(&bytes).ok().map(|Versioned { version }| version),
        };
        if let Some(version) = version.filter(|&version| version > Record::VERSION) {
            bail!("{:?} has format version {version}: use a newer runbw", self.path.join(STATE));
        }
        record.map(Some).with_context(|| Unreadable(self.path.join(STATE)))
    }

    /// The record as it was when the first process was born, for when state.json is damaged.
    pub fn spare_record(&self) -> Option<Record> {
        type Spare = ForExec<Record, IgnoredAny>;
        serde_json::from_slice::<Spare>(&self.read(TEMPLATE).ok()??).ok().map(|both| both.record)
    }

    pub fn template(&self) -> Result<Template> {
        let bytes = self.read(TEMPLATE)?.unwrap_or_default();
        let both = serde_json::from_slice::<ForExec<IgnoredAny, Template>>(&bytes);
        Ok(both.with_context(|| Unreadable(self.path.join(TEMPLATE)))?.template)
    }

    /// By a rename, since verbs that only look take no lock.
    pub fn save_record(&self, record: &Record) -> Result<()> {
        self.write(DRAFT, record)?;
        fs::renameat(self, DRAFT, self, STATE).with_context(|| format!("write to {:?}", self.path))
    }

    pub fn save_template(&self, record: &Record, template: &Template) -> Result<()> {
        self.write(TEMPLATE, &ForExec { record, template })
    }

    /// The mount ids of deleted containers' roots that lie beneath this container's.
    pub fn covered_roots(&self) -> Result<BTreeSet<u64>> {
        let bytes = self.read(COVERED)?.unwrap_or_default();
        Ok(String::from_utf8_lossy(&bytes).lines().flat_map(str::parse).collect())
    }

    pub fn add_covered_roots(&self, mount_ids: &BTreeSet<u64>) -> Result<()> {
        let lines: String = mount_ids.iter().map(|id| format!("{id}\n")).collect();
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND;
        let append = || self.file(COVERED, flags)?.write_all(lines.as_bytes());
        append().with_context(|| format!("write to {:?}", self.path))
    }

    /// For the holder of the lock. It works even when descriptors have run out.
    pub fn remove(&self) -> Result<()> {
        self.empty();
        let removed = std::fs::remove_dir(&self.path);
        removed
            .or_else(|_| std::fs::remove_dir_all(&self.path))
            .with_context(|| format!("remove {:?}", self.path))
    }

    /// As `remove`, where no record shows that the directory is a container's.
    pub fn remove_remains(&self) -> Result<()> {
        self.check_is_own().and_then(|()| self.remove())
    }

    /// A mistaken `--root` must not cost anyone their files.
    pub(super) fn check_is_own(&self) -> Result<()> {
        let context = || format!("list {:?}", self.path);
        for entry in std::fs::read_dir(&self.path).with_context(context)? {
            let name = entry.with_context(context)?.file_name();
            let is_own = name == Self::NOTIFY || FILES.iter().any(|own| name == *own);
            ensure!(is_own, "{:?} is no container's state: it holds {name:?}", self.path);
        }
        Ok(())
    }

    /// Whatever stays makes the next step fail.
    pub(super) fn empty(&self) {
        FILES.iter().for_each(|name| _ = fs::unlinkat(self, *name, AtFlags::empty()));
        let _ = std::fs::remove_dir_all(self.path.join(Self::NOTIFY));
    }

    pub(super) fn file(&self, name: &str, flags: OFlags) -> rustix::io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        fs::openat(self, name, flags, Mode::RUSR | Mode::WUSR).map(File::from)
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let context = || format!("read {:?}", self.path.join(name));
        let file = match self.file(name, OFlags::RDONLY) {
            Err(Errno::NOENT) => return Ok(None),
            file => file.with_context(context)?,
        };
        read_all(file).map(Some).with_context(context)
    }

    fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let bytes = serde_json::to_vec(value)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC;
        let write = || self.file(name, flags)?.write_all(&bytes);
        write().with_context(|| format!("write to {:?}", self.path))
    }
}

impl AsFd for Directory {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?} is damaged (`delete --force` removes the container)", self.0)
    }
}

/// A directory in which nobody else can replace a file. `None` if there is none at that path.
pub(super) fn open_private(from: impl AsFd, path: &Path) -> Result<Option<OwnedFd>> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let dir = match fs::openat(from, path, flags, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(None),
        dir => dir?,
    };
    let status = fs::fstat(&dir)?;
    let (owner, mode) = (status.st_uid, Mode::from_raw_mode(status.st_mode));
    ensure!(owner == rustix::process::geteuid().as_raw(), "it belongs to uid {owner}, not to you");
    ensure!(!mode.contains(Mode::WOTH) || mode.contains(Mode::SVTX), "anyone may write to it");
    Ok(Some(dir))
}
