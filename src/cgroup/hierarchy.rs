//! Which cgroup hierarchies the host mounts, and where a path leads in each.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, access};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::files;
use crate::config::text::ContainerPath;
use crate::host::mountinfo::MountTable;

pub const TOP: &str = "/sys/fs/cgroup";

/// A hybrid host counts as v1: its v2 hierarchy only tracks processes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Version {
    V1,
    V2,
}

/// A cgroup's directory in one hierarchy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hierarchy {
    /// Of the mount point: `cpu,cpuacct`, `systemd`, `unified`.
    pub name: String,
    pub dir: PathBuf,
    /// The v1 mount's options, among which are its controllers. Empty for v2.
    options: String,
}

impl Hierarchy {
    pub(super) fn has(&self, controller: &str) -> bool {
        self.options.split(',').any(|option| option == controller)
    }

    pub(super) fn version(&self) -> Version {
        if self.options.is_empty() { Version::V2 } else { Version::V1 }
    }

    pub(super) fn join(&self, path: &Path) -> Self {
        Self { name: self.name.clone(), dir: self.dir.join(path), options: self.options.clone() }
    }
}

/// The hierarchies that the host mounts.
pub struct Layout {
    pub version: Version,
    pub mounts: Vec<Mount>,
}

pub struct Mount {
    pub top: Hierarchy,
    /// The cgroup that the mount point shows. Inside a container it need not be `/`.
    root: PathBuf,
}

impl Layout {
    pub fn of(table: &MountTable) -> Self {
        let mut mounts: Vec<Mount> = Vec::new();
        for entry in table.entries() {
            let options = match entry.fs_type {
                b"cgroup" => String::from_utf8_lossy(entry.super_options).into_owned(),
                b"cgroup2" | b"tmpfs" => String::new(),
                _ => continue,
            };
            let dir = entry.mount_point();
            if dir != Path::new(TOP) && dir.parent() != Some(Path::new(TOP)) {
                continue;
            }
            // A later mount hides those at and below its mount point.
            mounts.retain(|mount| !mount.top.dir.starts_with(&dir));
            if entry.fs_type != b"tmpfs" {
                let name = dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
                mounts.push(Mount { top: Hierarchy { name, dir, options }, root: entry.root() });
            }
        }
        let is_unified = mounts.first().is_some_and(|Mount { top, .. }| {
            top.version() == Version::V2 && top.dir == Path::new(TOP)
        });
        if is_unified {
            mounts.truncate(1);
        }
        Self { version: if is_unified { Version::V2 } else { Version::V1 }, mounts }
    }

    pub fn is_empty(&self) -> bool {
        self.mounts.is_empty()
    }

    /// The same path from the top of every hierarchy.
    pub fn at(&self, path: &Path) -> Vec<Hierarchy> {
        self.mounts.iter().map(|mount| mount.top.join(path)).collect()
    }

    /// Where a `cgroupsPath` leads, in those hierarchies that the caller may use.
    pub fn place(&self, path: &str, real_root: bool) -> Result<Vec<Hierarchy>> {
        // Cleaned as a path in a container is: `..` stops at the top.
        let clean = ContainerPath::new(path);
        let below = clean.strip_prefix("/")?;
        ensure!(below != Path::new(""), "linux.cgroupsPath: {path:?} names no cgroup of its own");
        let is_absolute = path.starts_with('/');
        if is_absolute && real_root {
            return Ok(self.at(below));
        }
        let membership = membership()?;
        let mut hierarchies = Vec::new();
        for mount in &self.mounts {
            let own = mount.own(&membership);
            let base = match own {
                _ if is_absolute => Path::new(""),
                // A v2 cgroup that holds a process, as the caller's does, has no limits to pass on.
                Some(own) if self.version == Version::V2 => own.parent().unwrap_or(own),
                Some(own) => own,
                None if real_root => bail!(
                    "linux.cgroupsPath: give an absolute one, since {:?} does not show the caller's cgroup",
                    mount.top.dir
                ),
                None => continue,
            };
            let hierarchy = mount.top.join(&base.join(below));
            let may_move = || match (hierarchy.version(), own) {
                (Version::V1, _) => true,
                (Version::V2, own) => {
                    own.is_some_and(|own| may_move(&mount.top.dir.join(own), &hierarchy.dir))
                }
            };
            if real_root || may_make(&hierarchy.dir) && may_move() {
                hierarchies.push(hierarchy);
            }
        }
        Ok(hierarchies)
    }
}

impl Mount {
    /// The caller's cgroup, from the mount point, if the mount shows it.
    pub fn own<'a>(&self, membership: &'a str) -> Option<&'a Path> {
        let path = membership.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            // For v2, both the line's controllers and the mount's are the empty string.
            controllers.split(',').all(|controller| self.top.has(controller)).then_some(path)
        })?;
        Path::new(path).strip_prefix(&self.root).ok().filter(|path| !path.starts_with(".."))
    }
}

/// The caller's cgroup in each hierarchy, in lines of the form `NUMBER:CONTROLLERS:PATH`.
pub fn membership() -> Result<String> {
    files::read(Path::new("/proc/self"), "cgroup")
}

/// The v2 cgroup of a process, from the top.
pub fn unified_cgroup_of(process: &str) -> Result<PathBuf> {
    let membership = files::read(&Path::new("/proc").join(process), "cgroup")?;
    let path = membership.lines().find_map(|line| line.strip_prefix("0::/"));
    Ok(Path::new(TOP).join(path.context("the process is in no cgroup v2")?))
}

/// Whether the caller may move its children into a v2 cgroup.
pub fn may_enter(dir: &Path) -> Result<bool> {
    Ok(may_move(&unified_cgroup_of("self")?, dir))
}

fn may_make(dir: &Path) -> bool {
    let mut answers = dir.ancestors().map(|dir| access(dir, Access::WRITE_OK));
    answers.find(|answer| *answer != Err(Errno::NOENT)) == Some(Ok(()))
}

/// On v2, a move takes the right to write in the two cgroups' nearest common ancestor.
fn may_move(from: &Path, to: &Path) -> bool {
    let common = from.ancestors().find(|ancestor| to.starts_with(ancestor));
    common.is_some_and(|dir| access(dir.join("cgroup.procs"), Access::WRITE_OK).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(mounts: &[(&str, &str, &str)]) -> Layout {
        let line = |(root, name, kind): &_| format!("1 1 0:1 {root} {TOP}{name} rw - {kind}\n");
        let table: String = mounts.iter().map(line).collect();
        Layout::of(&MountTable::read(table.as_bytes()).unwrap())
    }

    #[test]
    fn a_path_cannot_climb_out_or_name_the_top() {
        let layout = layout(&[("/", "", "cgroup2 none rw")]);
        let placed = layout.place("/a/../../../etc//b/.", true).unwrap();
        assert_eq!(placed[0].dir, Path::new("/sys/fs/cgroup/etc/b"));
        for path in ["/", ".", "..", "/a/.."] {
            assert!(layout.place(path, true).is_err(), "{path}");
        }
    }

    #[test]
    fn hidden_mounts_do_not_count() {
        let v1 = [("/", "", "tmpfs none rw"), ("/", "/pids", "cgroup none rw,pids")];
        assert_eq!(layout(&v1).version, Version::V1);
        assert_eq!(layout(&[v1[0], v1[1], ("/", "", "cgroup2 none rw")]).version, Version::V2);
        assert!(layout(&[v1[0], v1[1], v1[0]]).is_empty());
    }

    #[test]
    fn own_cgroup_is_found_below_the_root_of_a_mount() {
        let layout = layout(&[
            ("/outer", "/cpu,cpuacct", "cgroup none rw,cpu,cpuacct"),
            ("/other", "/systemd", "cgroup none rw,xattr,name=systemd"),
            ("/", "/unified", "cgroup2 none rw"),
        ]);
        let membership = "2:cpu,cpuacct:/outer/a:b\n1:name=systemd:/outer\n0::/c";
        let own: Vec<_> = layout.mounts.iter().map(|mount| mount.own(membership)).collect();
        assert_eq!(own, [Some(Path::new("a:b")), None, Some(Path::new("c"))]);
    }
}
