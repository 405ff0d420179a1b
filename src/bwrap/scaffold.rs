//! The root that bwrap builds. It holds the rootfs and the bind sources at paths that runbw
//! chose, so bwrap never resolves a path that an image controls.
//!
//! ```text
//! /courier      the program that bwrap runs
//! /root         the rootfs
//! /host/PATH    a bind source, or a directory above several
//! /spare        an empty directory, for init to mount on
//! /source/N     a bind source that the container's root could not reach under /host
//! ```

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, StatVfsMountFlags, openat2, statvfs};
use serde::{Deserialize, Serialize};

use super::amend::Amendments;
use crate::host::mountinfo::MountTable;

pub const COURIER: &str = "/courier";
pub const HOST: &str = "/host";
pub const SPARE: &str = "/spare";
const ROOT: &str = "/root";

/// bwrap rereads the whole mount table for each bind, so sources share a bind beyond this many.
const FEW_BINDS: usize = 3;
/// To bind the host's root is to copy and remount all its mounts, which pays only beyond this many.
const MANY_BINDS: usize = 32;

#[derive(Clone, Copy, Default)]
pub struct Layout {
    /// Hooks are the host's programs, and look for the rootfs at its path on the host.
    pub whole_host: bool,
    /// The caller may go where the container's root may not.
    pub opens_as_caller: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
}

pub struct Scaffold {
    /// From the host, by bwrap.
    pub binds: Vec<Bind>,
    /// Within the scaffold, afterwards.
    pub shortcuts: Vec<Bind>,
}

impl Scaffold {
    /// Takes canonical paths on the host. Rewrites `sources`, and returns the rootfs, as paths in
    /// the scaffold.
    pub fn stage(rootfs: &Path, sources: &mut [&mut PathBuf], layout: Layout) -> (Self, PathBuf) {
        let root = if layout.whole_host { under(HOST, rootfs) } else { ROOT.into() };
        let outside = sources.iter().map(|path| path.as_path()).filter(|p| !p.starts_with(rootfs));
        let staged = match layout.whole_host {
            true => BTreeSet::from(["/".into()]),
            false => cover(outside.collect()),
        };
        let mut shortcuts = Vec::new();
        for (index, path) in sources.iter_mut().enumerate() {
            **path = match path.strip_prefix(rootfs) {
                // There, a source shows the mounts that came before it, as under runc.
                Ok(inside) => root.join(inside),
                Err(_) if layout.opens_as_caller => {
                    let target = PathBuf::from(format!("/source/{index}"));
                    shortcuts.push(Bind { source: under(HOST, path), target: target.clone() });
                    target
                }
                Err(_) => under(HOST, path),
            };
        }
        let root_bind = Bind { source: rootfs.to_owned(), target: root.clone() };
        let staged = staged.into_iter().map(|source| Bind { target: under(HOST, &source), source });
        let binds = (!layout.whole_host).then_some(root_bind).into_iter().chain(staged).collect();
        (Self { binds, shortcuts }, root)
    }

    pub fn amendments(self, host: &MountTable) -> Amendments {
        let allows_suid = |path: &Path| {
            statvfs(path).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOSUID))
        };
        let mut mounts = Vec::new();
        let mut add = |bind: &Bind, path: &Path| match path.strip_prefix(&bind.source) {
            Ok(below) if allows_suid(path) => {
                mounts.push(bind.target.components().chain(below.components()).collect());
            }
            _ => {}
        };
        self.binds.iter().for_each(|bind| add(bind, &bind.source));
        for point in host.entries().map(|entry| entry.mount_point()) {
            let others = self.binds.iter().filter(|bind| bind.source != point);
            others.for_each(|bind| add(bind, &point));
        }
        Amendments { suid_mounts: mounts, shortcuts: self.shortcuts }
    }
}

/// The path was canonical when it was planned, so a symlink in it now is a race.
pub fn open(path: &Path) -> rustix::io::Result<OwnedFd> {
    openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

fn under(dir: &str, absolute: &Path) -> PathBuf {
    Path::new(dir).components().chain(absolute.components().skip(1)).collect()
}

/// A few paths, none inside another, that hold all of `paths` and as little else as may be.
fn cover(paths: BTreeSet<&Path>) -> BTreeSet<PathBuf> {
    // In sorted order, paths that share a directory are neighbours: each gap between two has
    // the depth of what they share, and the shallowest gaps are the ones to keep.
    let shared = |a: &Path, b: &Path| a.iter().zip(b).take_while(|(a, b)| a == b).count();
    let mut outermost: Vec<&Path> = Vec::new();
    for path in paths {
        if !outermost.last().is_some_and(|outer| path.starts_with(outer)) {
            outermost.push(path);
        }
    }
    let mut gaps: Vec<usize> = outermost.windows(2).map(|pair| shared(pair[0], pair[1])).collect();
    gaps.sort_unstable();
    let merged_from = match gaps.get(FEW_BINDS - 1) {
        None => usize::MAX,
        Some(_) if gaps.get(MANY_BINDS - 1) == Some(&1) => 1,
        Some(&depth) => depth.max(2),
    };
    let groups = outermost.chunk_by(|a, b| shared(a, b) >= merged_from);
    groups
        .map(|group| group[0].iter().take(shared(group[0], group[group.len() - 1])).collect())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covered(paths: &[&str]) -> Vec<PathBuf> {
        cover(paths.iter().map(Path::new).collect()).into_iter().collect()
    }

    #[test]
    fn few_sources_are_staged_alone() {
        assert_eq!(covered(&["/a/x", "/a/y", "/b"]), ["/a/x", "/a/y", "/b"].map(PathBuf::from));
    }

    #[test]
    fn a_source_inside_another_needs_no_bind() {
        assert_eq!(covered(&["/a", "/a/x/y", "/a-b"]), ["/a", "/a-b"].map(PathBuf::from));
    }

    #[test]
    fn the_closest_sources_share_a_bind() {
        let paths = ["/run/c/hosts", "/run/c/hostname", "/run/c/env", "/run/d", "/srv/data"];
        assert_eq!(covered(&paths), ["/run/c", "/run/d", "/srv/data"].map(PathBuf::from));
    }

    #[test]
    fn the_hosts_root_is_staged_only_for_very_many() {
        let paths: Vec<String> = (0..40).map(|n| format!("/{n}/x")).collect();
        let paths: Vec<&str> = paths.iter().map(String::as_str).collect();
        assert_eq!(covered(&paths[..10]).len(), 10);
        assert_eq!(covered(&paths), [PathBuf::from("/")]);
    }
}
