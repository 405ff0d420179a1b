//! Makes, walks and removes a cgroup's directories.
//!
//! A parent that had to be made stays, as under runc: other containers may be about to use it.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::process::Pid;

use super::files;
use super::hierarchy::{Hierarchy, TOP};
use super::top::Top;
use crate::log;

/// Processes that are still there after this long are not dying, but another container's.
const PATIENCE: Duration = Duration::from_millis(500);

/// Returns whether the directory is new.
pub fn make(top: &Top, hierarchy: &Hierarchy) -> Result<bool> {
    let dir = &hierarchy.dir;
    let is_new = make_dir(top, dir).with_context(|| format!("create cgroup {dir:?}"))?;
    if hierarchy.has("cpuset") {
        for file in ["cpuset.cpus", "cpuset.mems"] {
            if is_new { inherit(dir, file) } else { own_or_inherited(dir, file) }?;
        }
    }
    Ok(is_new)
}

fn make_dir(top: &Top, dir: &Path) -> rustix::io::Result<bool> {
    let mkdir = || top.make_dir(dir);
    let made = match (mkdir(), dir.parent()) {
        (Err(Errno::NOENT), Some(parent)) => make_dir(top, parent).and_then(|_| mkdir()),
        (made, _) => made,
    };
    made.map(|()| true).or_else(|errno| if errno == Errno::EXIST { Ok(false) } else { Err(errno) })
}

/// A v1 cpuset starts with no CPU and no memory node, and takes no process until it has both.
fn inherit(dir: &Path, file: &str) -> Result<String> {
    let value = own_or_inherited(dir.parent().context("no cpuset to inherit")?, file)?;
    files::write(dir, file, &value)?;
    Ok(value)
}

/// An empty one is being made by another `create` right now, or by one that was killed.
fn own_or_inherited(dir: &Path, file: &str) -> Result<String> {
    let value = files::read(dir, file)?;
    if value.is_empty() { inherit(dir, file) } else { Ok(value) }
}

/// Has the ancestors of a v2 cgroup pass down every controller they can, for limits now or later
/// and for statistics. A controller that does not arrive is an error only once a limit needs it.
pub fn enable_controllers(dir: &Path) -> Result<()> {
    let controllers = |dir| files::read(dir, "cgroup.controllers");
    if controllers(dir)? == controllers(Path::new(TOP))? {
        return Ok(());
    }
    let ancestors: Vec<_> = dir.ancestors().skip(1).filter(|dir| dir.starts_with(TOP)).collect();
    for ancestor in ancestors.into_iter().rev() {
        let enable = |words: &str| files::write(ancestor, "cgroup.subtree_control", words);
        let available = controllers(ancestor)?;
        let words: Vec<_> = available.split_whitespace().map(|name| format!("+{name}")).collect();
        // One controller can spoil the write for all: `cpu` does while realtime processes run, and
        // `cpuset` for a user whose cgroups hold a process of root's.
        let is_spoilt = |error| matches!(files::errno(&error), Some(Errno::INVAL | Errno::PERM));
        if enable(&words.join(" ")).is_err_and(is_spoilt) {
            words.iter().for_each(|word| _ = enable(word));
        }
    }
    Ok(())
}

/// Gives away the directory, and those files that the kernel names as safe to give.
pub fn delegate(dir: &Path, uid: u32) -> Result<()> {
    let safe = files::read(Path::new("/sys/kernel/cgroup"), "delegate")?;
    for path in safe.lines().chain(["."]).map(|file| dir.join(file)).filter(|path| path.exists()) {
        chown(&path, Some(uid), None).with_context(|| format!("change the owner of {path:?}"))?;
    }
    Ok(())
}

pub fn pids(dir: &Path) -> Result<Vec<Pid>> {
    let mut pids = Vec::new();
    for dir in subtree(dir)? {
        let listed = match files::read_if_present(&dir, "cgroup.procs") {
            // A threaded cgroup's processes are listed in an ancestor.
            Err(error) if files::errno(&error) == Some(Errno::OPNOTSUPP) => continue,
            listed => listed?,
        };
        pids.extend(listed.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)));
    }
    pids.sort_by_key(|pid| pid.as_raw_pid());
    pids.dedup();
    Ok(pids)
}

/// `top` and the cgroups below it, parents first.
fn subtree(top: &Path) -> Result<Vec<PathBuf>> {
    let mut dirs = vec![top.to_owned()];
    let mut next = 0;
    while let Some(dir) = dirs.get(next) {
        next += 1;
        let entries = match fs::read_dir(dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            entries => entries.with_context(|| format!("list cgroup {dir:?}"))?,
        };
        let children =
            entries.flatten().filter(|entry| entry.file_type().is_ok_and(|t| t.is_dir()));
        dirs.extend(children.map(|entry| entry.path()));
    }
    Ok(dirs)
}

/// Returns whether the cgroup is gone; it is not if processes go on living in it.
pub fn remove(hierarchies: &[Hierarchy]) -> Result<bool> {
    let (top, start) = (Top::open(), Instant::now());
    for Hierarchy { dir, .. } in hierarchies {
        while !remove_dir(&top, dir)? && !remove_subtree(&top, dir)? {
            if start.elapsed() > PATIENCE {
                log::debug(format_args!("cgroup {dir:?} stays: it still has processes"));
                return Ok(false);
            }
            sleep(start.elapsed() / 2);
        }
    }
    Ok(true)
}

fn remove_subtree(top: &Top, dir: &Path) -> Result<bool> {
    if !pids(dir)?.is_empty() {
        return Ok(false);
    }
    subtree(dir)?.iter().rev().try_fold(true, |gone, dir| Ok(gone && remove_dir(top, dir)?))
}

fn remove_dir(top: &Top, dir: &Path) -> Result<bool> {
    match top.remove_dir(dir) {
        Ok(()) | Err(Errno::NOENT | Errno::NODEV) => Ok(true),
        Err(Errno::BUSY) => Ok(false),
        // Whatever kept `create` from making it also stops `rmdir` before it looks.
        Err(_) if !dir.is_dir() => Ok(true),
        Err(errno) => Err(errno).with_context(|| format!("remove cgroup {dir:?}")),
    }
}
