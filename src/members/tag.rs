//! Tags, for a container with neither a pid namespace nor a cgroup of its own.
//!
//! Its processes inherit a variable of the tag's name. They can shed that, so their mount
//! namespace also holds a mount of that name, which goes into every namespace copied from it.
//! A change of root hides even that, and then only the container's user namespace tells.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::fs::{Dir, OFlags, readlinkat};
use rustix::io::Errno;
use rustix::process::Pid;

use crate::config::env::Env;
use crate::host::file::read_all;
use crate::host::mountinfo::MountTable;
use crate::host::pidfd::PidFd;
use crate::host::procfs::{Procfs, stat_field};
use crate::state::Tag;
use crate::sys::signal::Signal;

/// The tags of the containers that this runbw runs in, which its own containers must carry on.
pub fn inherited(mounts: &MountTable) -> Vec<Tag> {
    let mut tags: Vec<Tag> = Vec::new();
    let variables = std::env::vars_os().filter_map(|(name, _)| Tag::parse(name.as_bytes()));
    for tag in variables.chain(mounts.entries().filter_map(|mount| Tag::parse(mount.source))) {
        if !tags.contains(&tag) {
            tags.push(tag);
        }
    }
    tags
}

pub fn add_to(env: &mut Env, tags: &[Tag]) -> Result<()> {
    tags.iter().try_for_each(|tag| env.set(tag.name(), "1"))
}

/// The processes that carry a tag.
pub struct Carriers {
    tag: Tag,
    procfs: Procfs,
    own_mount_namespace: Vec<u8>,
}

impl Carriers {
    pub fn new(tag: &Tag) -> Result<Self> {
        let procfs = Procfs::open()?;
        let own_mount_namespace = readlinkat(&procfs, "self/ns/mnt", [])?.into_bytes();
        Ok(Self { tag: tag.clone(), procfs, own_mount_namespace })
    }

    pub fn include(&self, pid: Pid) -> Result<bool> {
        let number = pid.as_raw_pid();
        if let Some(verdict) = self.look_at(pid, &number.to_string())? {
            return Ok(verdict);
        }
        // Once a process's first thread has exited, only the others tell anything.
        let Some(threads) = found(self.procfs.file(format!("{number}/task"), OFlags::RDONLY))?
        else {
            return Ok(false);
        };
        let names = Dir::new(threads)?.flatten();
        let ids = names.filter_map(|entry| entry.file_name().to_str().ok()?.parse::<i32>().ok());
        ids.filter(|&id| id != number).try_fold(false, |any, id| {
            Ok(any || self.look_at(pid, &format!("{number}/task/{id}"))? == Some(true))
        })
    }

    /// `None` for a thread that has exited.
    fn look_at(&self, pid: Pid, thread: &str) -> Result<Option<bool>> {
        let name = self.tag.name().as_bytes();
        let may_have_mount = match readlinkat(&self.procfs, format!("{thread}/ns/mnt"), []) {
            Ok(namespace) => namespace.as_bytes() != self.own_mount_namespace,
            Err(Errno::NOENT | Errno::SRCH) => return Ok(None),
            // Someone else's, unless it runs a program that its user may not read.
            Err(_) if may_signal(pid)? => true,
            Err(_) => return Ok(Some(false)),
        };
        let environment = found(self.environment(thread))?.unwrap_or_default();
        let is_tag = |entry: &[u8]| entry.strip_prefix(name).is_some_and(|it| it.starts_with(b"="));
        let has_variable = environment.split(|&byte| byte == 0).any(is_tag);
        if has_variable || !may_have_mount {
            return Ok(Some(has_variable));
        }
        let mounts = self.procfs.file(format!("{thread}/mountinfo"), OFlags::RDONLY);
        let mounts = found(mounts.and_then(MountTable::read))?;
        Ok(mounts.map(|mounts| mounts.entries().any(|mount| mount.source == name)))
    }

    /// In the middle of an exec it reads as empty or cut short, so this waits for the exec to end.
    fn environment(&self, thread: &str) -> io::Result<Vec<u8>> {
        let start = Instant::now();
        loop {
            let file = self.procfs.file(format!("{thread}/environ"), OFlags::RDONLY)?;
            let bytes = read_all(&file)?;
            // The file gives nothing more once the memory that it was opened on is gone.
            let is_whole = !bytes.is_empty() && file.read_at(&mut [0], 0)? == 1;
            if is_whole
                || has_no_environment(&self.procfs.read(format!("{thread}/stat"))?)
                || start.elapsed() > Duration::from_secs(1)
            {
                return Ok(bytes);
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

/// By the fields of proc_pid_stat(5). An exec sets the start of the code after the environment.
fn has_no_environment(stat: &[u8]) -> bool {
    let [memory_size, code_start, start, end] = [23, 26, 50, 51].map(|n| stat_field(stat, n));
    memory_size == Some(0) || (code_start != Some(0) && start == end)
}

fn may_signal(pid: Pid) -> Result<bool> {
    Ok(PidFd::open(pid)?.is_some_and(|process| process.signal(Signal::PROBE).is_ok()))
}

/// `None` if the process is gone or someone else's.
fn found<T>(read: io::Result<T>) -> Result<Option<T>> {
    read.map(Some).or_else(|error| super::unless_exhausted(error).map(|()| None))
}
