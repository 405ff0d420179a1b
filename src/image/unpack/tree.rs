//! Applies layers to a directory, one over the other.
//!
//! An entry's directory is resolved from the root's descriptor, by the kernel and inside the
//! root; its last component is never followed. So no name or link can lead outside. The caller
//! is root, if only in a user namespace, so modes do not get in the way.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Timespec, Uid};
use rustix::io::Errno;

use super::tar::{self, Entry, Kind};
use super::whiteout::{self, Written};
use super::{modified, times};
use crate::process::root::{self, Root};

const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

pub struct Tree {
    root: Root,
    keeps_owners: bool,
    /// `None` until there is a layer below.
    written: Option<Written>,
    /// The size of all the files written.
    pub bytes: u64,
}

/// The directory that entries are going into.
struct Parent {
    path: PathBuf,
    fd: OwnedFd,
    inode: u64,
    modified: Timespec,
}

impl Tree {
    /// Without `keeps_owners`, all files are the caller's. The umask must be 0.
    pub fn create(path: &Path, keeps_owners: bool) -> Result<Self> {
        fs::mkdir(path, Mode::from(0o755)).with_context(|| format!("create {path:?}"))?;
        let root = Root::new(fs::open(path, DIRECTORY, Mode::empty())?);
        Ok(Tree { root, keeps_owners, written: None, bytes: 0 })
    }

    pub(super) fn apply(&mut self, stream: &mut impl BufRead) -> Result<()> {
        let mut parent = self.enter(Path::new(""))?;
        while let Some(entry) = tar::next(stream).context("it is damaged or not a tar stream")? {
            let name = || format!("{:?}", OsStr::from_bytes(&entry.path));
            let mut data = stream.by_ref().take(entry.size);
            self.apply_entry(&entry, &mut data, &mut parent).with_context(name)?;
            let unread = data.limit() + entry.padding();
            io::copy(&mut stream.by_ref().take(unread), &mut io::sink())?;
        }
        self.written = Some(Written::default());
        parent.restore_time()
    }

    fn apply_entry(
        &mut self,
        entry: &Entry,
        data: &mut impl BufRead,
        parent: &mut Parent,
    ) -> Result<()> {
        let path = inside_root(&entry.path)?;
        let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else {
            ensure!(entry.kind == Kind::Directory, "the root must be a directory");
            parent.restore_time()?;
            self.set_attributes(self.root.as_fd(), entry)?;
            *parent = self.enter(&path)?;
            return Ok(());
        };
        let hidden = name.as_bytes().strip_prefix(whiteout::PREFIX).map(OsStr::from_bytes);
        if parent.path != directory {
            // Nothing is hidden in a directory that is not there.
            let is_gone = || matches!(self.open(directory), Err(Errno::NOENT | Errno::NOTDIR));
            if hidden.is_some() && is_gone() {
                return Ok(());
            }
            parent.restore_time()?;
            *parent = self.enter(directory)?;
        }

        if let Some(hidden) = hidden {
            ensure!(!matches!(hidden.as_bytes(), b"" | b"." | b".."), "the whiteout names no file");
            let Some(spared) = &self.written else { return Ok(()) };
            return Ok(match name.as_bytes() {
                whiteout::OPAQUE => whiteout::clear(parent.fd.as_fd(), spared),
                _ => whiteout::remove(parent.fd.as_fd(), parent.inode, hidden, spared),
            }?);
        }
        if let Some(written) = &mut self.written {
            written.add(parent.inode, name);
        }
        self.make(parent, name, entry, data)
    }

    fn make(
        &mut self,
        parent: &Parent,
        name: &OsStr,
        entry: &Entry,
        data: &mut impl BufRead,
    ) -> Result<()> {
        let dir = &parent.fd;
        let private = Mode::from(0o700);
        let open =
            |flags| fs::openat(dir, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, private);
        match entry.kind {
            Kind::File => {
                let create = || open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL);
                let file = File::from(parent.replace(name, create)?);
                ensure!(write(&file, data)? == entry.size, "the layer ends inside this file");
                self.bytes += entry.size;
                self.set_attributes(file.as_fd(), entry)
            }
            Kind::Directory => {
                let directory = open(DIRECTORY).or_else(|_| {
                    parent.replace(name, || fs::mkdirat(dir, name, private))?;
                    open(DIRECTORY)
                })?;
                self.set_attributes(directory.as_fd(), entry)
            }
            Kind::Fifo => {
                parent.replace(name, || fs::mknodat(dir, name, FileType::Fifo, private, 0))?;
                self.set_attributes(open(OFlags::NONBLOCK)?.as_fd(), entry)
            }
            Kind::Symlink => {
                parent.replace(name, || fs::symlinkat(entry.link.as_slice(), dir, name))?;
                self.set_owner(entry, |uid, gid| {
                    fs::chownat(dir, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)
                })?;
                Ok(fs::utimensat(dir, name, &times(entry.modified), AtFlags::SYMLINK_NOFOLLOW)?)
            }
            Kind::HardLink => {
                let target = inside_root(&entry.link)?;
                let link = || {
                    let from = self.open(target.parent().unwrap_or(&target))?;
                    let file = target.file_name().unwrap_or_default();
                    parent.replace(name, || fs::linkat(&from, file, dir, name, AtFlags::empty()))
                };
                link().with_context(|| format!("link to {target:?}"))
            }
            // Only real root could make one, and the container gets its devices from the runtime.
            Kind::Device => Ok(parent.remove(name)?),
        }
    }

    /// In this order, since a change of owner clears setuid bits and file capabilities.
    fn set_attributes(&self, file: BorrowedFd, entry: &Entry) -> Result<()> {
        self.set_owner(entry, |uid, gid| fs::fchown(file, uid, gid))?;
        fs::fchmod(file, Mode::from(entry.mode))?;
        for (name, value) in &entry.xattrs {
            // Any others belong to the host that built the image, or would steer the overlay.
            let is_users = name.starts_with(b"user.") && !name.starts_with(b"user.overlay.");
            if is_users || name == b"security.capability" {
                match fs::fsetxattr(file, name.as_slice(), value, fs::XattrFlags::empty()) {
                    Ok(()) | Err(Errno::NOTSUP) => {}
                    Err(error) => Err(error).context(format!("set {}", name.escape_ascii()))?,
                }
            }
        }
        Ok(fs::futimens(file, &times(entry.modified))?)
    }

    fn set_owner(
        &self,
        &Entry { uid, gid, .. }: &Entry,
        chown: impl Fn(Option<Uid>, Option<Gid>) -> rustix::io::Result<()>,
    ) -> Result<()> {
        if !self.keeps_owners {
            return Ok(());
        }
        ensure!(uid != u32::MAX && gid != u32::MAX, "its owner is not a valid id");
        match chown(Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid))) {
            Err(Errno::INVAL) => {
                bail!("its owner {uid}:{gid} needs larger ranges in /etc/subuid and /etc/subgid")
            }
            result => Ok(result?),
        }
    }

    /// Layers need not list an entry's directories, nor those that a link on the way leads to.
    fn enter(&self, path: &Path) -> Result<Parent> {
        let create =
            || self.root.find_or_create(&Path::new(".").join(path), root::Entry::Directory);
        let fd = self.open(path).or_else(|_| create().and_then(|_| self.open(path)));
        let fd = fd.context("open its directory")?;
        let stat = fs::fstat(&fd)?;
        Ok(Parent { path: path.to_owned(), fd, inode: stat.st_ino, modified: modified(&stat) })
    }

    fn open(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        self.root.open(Path::new(".").join(path), DIRECTORY)
    }
}

impl Parent {
    /// Creates `name`, in place of whatever has that name.
    fn replace<T>(
        &self,
        name: &OsStr,
        create: impl Fn() -> rustix::io::Result<T>,
    ) -> rustix::io::Result<T> {
        match create() {
            Err(Errno::EXIST) => self.remove(name).and_then(|()| create()),
            result => result,
        }
    }

    fn remove(&self, name: &OsStr) -> rustix::io::Result<()> {
        whiteout::remove(self.fd.as_fd(), self.inode, name, &Written::default())
    }

    /// Adding entries moved the directory's time on.
    fn restore_time(&self) -> Result<()> {
        Ok(fs::futimens(&self.fd, &times(self.modified))?)
    }
}

/// An entry's name, relative to the root. Many tools write absolute names, but none climbs out.
fn inside_root(name: &[u8]) -> Result<PathBuf> {
    let mut path = PathBuf::new();
    for part in Path::new(OsStr::from_bytes(name)).components() {
        match part {
            Component::Normal(part) => path.push(part),
            Component::ParentDir => ensure!(path.pop(), "it leads outside the image"),
            _ => {}
        }
    }
    Ok(path)
}

/// As `io::copy`, but straight from the stream's buffer.
fn write(mut file: &File, data: &mut impl BufRead) -> io::Result<u64> {
    let mut total = 0;
    loop {
        let chunk = data.fill_buf()?;
        let count = chunk.len();
        if count == 0 {
            return Ok(total);
        }
        file.write_all(chunk)?;
        data.consume(count);
        total += count as u64;
    }
}
