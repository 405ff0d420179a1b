//! Which ids the caller has for an image's files and processes, and how to act as their root.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Result, ensure};
use rustix::process::{self, Signal};

use super::digest::Digest;
use super::removal;
use crate::config::ids::{IdMaps, IdRange};
use crate::config::namespaces::Kind;
use crate::host::child::Child;
use crate::host::programs::find_program;
use crate::log;
use crate::process::{namespaces, passwd, userns};

pub enum Owners {
    /// Root, with the ids of its own namespace.
    Host,
    /// The caller is root, and the subordinate ids follow. The namespace is made once, since
    /// that takes two setuid programs.
    Subordinate { maps: IdMaps, namespace: OwnedFd },
    /// The caller's one id owns every file.
    Single,
}

impl Owners {
    pub fn of_caller() -> Self {
        if process::geteuid().is_root() {
            let is_alone = read("/proc/self/uid_map").split_whitespace().skip(2).eq(["1"]);
            return if is_alone { Owners::Single } else { Owners::Host };
        }
        // Most accounts have ranges, and many hosts lack newuidmap: that is no news.
        let Some(maps) = find_program("newuidmap").and_then(|_| granted()) else {
            return Owners::Single;
        };
        Owners::with(maps).unwrap_or_else(|error| {
            log::warn(format_args!("using one id: {}", log::describe(&error)));
            Owners::Single
        })
    }

    fn with(maps: IdMaps) -> Result<Self> {
        Ok(Owners::Subordinate { namespace: userns::create(&maps)?, maps })
    }

    /// Whether files and processes can have different owners.
    pub fn are_many(&self) -> bool {
        !matches!(self, Owners::Single)
    }

    /// Tells apart trees of one image that were unpacked with different ids.
    pub fn label(&self) -> String {
        match self {
            Owners::Host => "host".into(),
            Owners::Single => "single".into(),
            Owners::Subordinate { maps, .. } => {
                let ranges = maps.uid.iter().chain(&maps.gid);
                let text: String = ranges.map(|r| format!("{}+{},", r.host, r.size)).collect();
                Digest::of(text.as_bytes()).short().into()
            }
        }
    }

    /// Runs `job` in a child process that is root over these ids, and may start threads.
    pub fn as_root(&self, job: impl FnOnce() -> Result<()>) -> Result<()> {
        let parent = process::getpid();
        Child::run(|| self.enter(parent).and_then(|()| job()))
    }

    /// Removes a file or a tree, whichever of these ids own it.
    pub fn remove(&self, path: &Path) -> Result<()> {
        // Most runs leave nothing that is another id's, and so need no second process.
        removal::remove(path).or_else(|_| self.as_root(|| removal::remove(path)))
    }

    /// Makes this process root over these ids, for as long as `parent` lives.
    fn enter(&self, parent: process::Pid) -> Result<()> {
        match self {
            Owners::Host => {}
            Owners::Subordinate { namespace, .. } => namespaces::join(Kind::User, namespace)?,
            Owners::Single => {
                namespaces::join(Kind::User, userns::create(&IdMaps::caller_as(0, 0))?)?
            }
        }
        // After the join, which clears the setting.
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        ensure!(process::getppid() == Some(parent), "runbw has ended");
        process::umask(rustix::fs::Mode::empty());
        Ok(())
    }
}

/// The caller as root, and then its subordinate ids, if it has any.
pub fn granted() -> Option<IdMaps> {
    let (uid, gid) = (process::geteuid().as_raw(), process::getegid().as_raw());
    let name = match passwd::find(read("/etc/passwd").as_bytes(), uid) {
        Some(account) => String::from_utf8_lossy(&account.name).into_owned(),
        // Accounts from a directory service are not in the file.
        None => std::env::var("USER").unwrap_or_default(),
    };
    let names = [&*uid.to_string(), &name];
    let maps = IdMaps {
        uid: ranges(uid, &read("/etc/subuid"), names),
        gid: ranges(gid, &read("/etc/subgid"), names),
    };
    (maps.uid.len() > 1 && maps.gid.len() > 1).then_some(maps)
}

fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// `own` as id 0, then each range that `file` (in the form of /etc/subuid) grants to `names`.
fn ranges(own: u32, file: &str, names: [&str; 2]) -> Vec<IdRange> {
    let mut ranges = vec![IdRange::single(0, own)];
    for line in file.lines() {
        let [name, host, size] = line.trim().split(':').collect::<Vec<_>>()[..] else { continue };
        let (Ok(host), Ok(size @ 1..)) = (host.parse::<u32>(), size.parse::<u32>()) else {
            continue;
        };
        let overlaps = |other: &IdRange| {
            host < other.host.saturating_add(other.size) && other.host < host.saturating_add(size)
        };
        if names.contains(&name) && !ranges.iter().any(overlaps) {
            let container = ranges.iter().map(|range| range.size).sum();
            ranges.push(IdRange { container, host, size });
        }
    }
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_by_name_and_by_number_follow_each_other_once() {
        let file = "bob:1:5\nann:100:10\r\n# note\n7:100:10\n7:500:20\nann:900:0";
        let ranges = ranges(7, file, ["7", "ann"]);
        let ranges: Vec<_> = ranges.iter().map(|r| (r.container, r.host, r.size)).collect();
        assert_eq!(ranges, [(0, 7, 1), (1, 100, 10), (11, 500, 20)]);
    }
}
