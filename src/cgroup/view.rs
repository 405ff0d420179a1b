//! What a mount of type `cgroup` shows a container.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Cgroup;
use super::hierarchy::{Hierarchy, Layout, Version, membership};
use crate::host::mountinfo::MountTable;

/// Directories of the host: one on v2, and one for each hierarchy on v1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum View {
    Unified(PathBuf),
    Split(Vec<Hierarchy>),
}

impl View {
    /// The container's cgroup, or the caller's if the container has none.
    pub fn of(cgroup: Option<&Cgroup>, mounts: &MountTable) -> Result<Self> {
        let layout = Layout::of(mounts);
        let made = cgroup.map_or(&[][..], |cgroup| &cgroup.hierarchies);
        let is_whole = made.len() == layout.mounts.len();
        let membership = if is_whole { String::new() } else { membership()? };
        // A hybrid host's v2 hierarchy stays out, as under runc: systemd would try to use it.
        let shown = layout.mounts.iter().filter(|mount| mount.top.version() == layout.version);
        let shown = shown.map(|mount| {
            match made.iter().find(|hierarchy| hierarchy.name == mount.top.name) {
                Some(hierarchy) => hierarchy.clone(),
                None => mount.top.join(mount.own(&membership).unwrap_or(Path::new(""))),
            }
        });
        let mut shown: Vec<_> = shown.collect();
        Ok(match layout.version {
            Version::V1 => Self::Split(shown),
            Version::V2 => Self::Unified(shown.remove(0).dir),
        })
    }
}
