//! The sources of the container's mounts that only the host's mount namespace can give.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::CWD;

use super::filesystems::{self, clone_from_host, needs_host};
use crate::cgroup::{Hierarchy, TOP, View};
use crate::config::devices::{Device, DeviceKind};
use crate::config::ids::IdMaps;
use crate::config::mount_options::{Attributes, MountOptions};
use crate::config::namespaces::Kind;
use crate::plan::Plan;
use crate::plan::root::{DevicePlan, Origin};
use crate::process::credentials::Ids;
use crate::process::userns;
use crate::sys;
use crate::sys::mount::{Change, Depth};

/// Detached mounts, by their position in the plan.
#[derive(Default)]
pub struct Sources {
    pub mounts: BTreeMap<usize, Source>,
    pub devices: BTreeMap<usize, OwnedFd>,
}

pub enum Source {
    Mount(OwnedFd),
    /// The host's v1 cgroup mounts, and the container's directory in each.
    Hierarchies(OwnedFd, Vec<Hierarchy>),
}

impl Sources {
    /// Needs the caller's privileges and its mount namespace.
    pub fn clone_from_host(plan: &Plan) -> Result<Self> {
        let mut sources = Self::default();
        for (index, mount) in plan.root.mounts.iter().enumerate() {
            if let Origin::Host { path, id_maps, stays_peer } = &mount.origin {
                let tree = clone_bind(path, &mount.options, *stays_peer)
                    .and_then(|tree| map_ids(tree, &mount.options, id_maps.as_ref(), plan))
                    .with_context(|| format!("mount {:?}: bind {path:?}", mount.destination))?;
                sources.mounts.insert(index, Source::Mount(tree));
            }
        }
        Ok(sources)
    }

    /// Comes before the cgroup, whose device rules are for the container and not for its config.
    pub fn mount_disks(&mut self, plan: &Plan) -> Result<()> {
        for (index, mount) in plan.root.mounts.iter().enumerate() {
            if let Origin::FileSystem { fs_type, source } = &mount.origin
                && filesystems::is_on_disk(fs_type, source)
            {
                let made = filesystems::make_with_paths(fs_type, source, &mount.options, plan)
                    .with_context(|| format!("mount {:?}", mount.destination))?;
                self.mounts.insert(index, Source::Mount(made));
            }
        }
        Ok(())
    }

    /// Needs the container's other namespaces, and the host's mounts or a copy of them.
    pub fn make_file_systems(&mut self, plan: &Plan, ids: &Ids, view: Option<&View>) -> Result<()> {
        for (index, mount) in plan.root.mounts.iter().enumerate() {
            let source = match (&mount.origin, view) {
                _ if self.mounts.contains_key(&index) => continue,
                (Origin::FileSystem { fs_type, source }, _) if needs_host(fs_type, plan) => {
                    filesystems::make_on_host(fs_type, source, &mount.options, plan, ids)
                        .map(Source::Mount)
                }
                (Origin::Cgroup, Some(view)) => clone_cgroups(view, mount.options.attributes, plan),
                _ => continue,
            };
            self.mounts
                .insert(index, source.with_context(|| format!("mount {:?}", mount.destination))?);
        }
        for (index, device) in plan.root.devices.iter().flatten().enumerate() {
            if let DevicePlan::Bind(device) = device {
                let node =
                    clone_device(device).with_context(|| format!("device {:?}", device.path))?;
                self.devices.insert(index, node);
            }
        }
        Ok(())
    }
}

fn clone_bind(path: &Path, options: &MountOptions, stays_peer: bool) -> Result<OwnedFd> {
    let depth = options.bind.unwrap_or(Depth::Top);
    Ok(match stays_peer {
        true => sys::mount::clone(CWD, path, depth)?,
        false => clone_from_host(path, depth, Change::default())?,
    })
}

fn map_ids(
    tree: OwnedFd,
    options: &MountOptions,
    maps: Option<&IdMaps>,
    plan: &Plan,
) -> Result<OwnedFd> {
    let Some(depth) = options.id_map else { return Ok(tree) };
    let own = maps.map(userns::create).transpose()?;
    let id_map = own.as_ref().map(AsFd::as_fd).or(plan.namespaces.joined_fd(Kind::User));
    ensure!(id_map.is_some(), "an id-mapped mount needs root");
    sys::mount::change(&tree, depth, Change { id_map, ..Change::default() }).context("idmap")?;
    Ok(tree)
}

/// Binds, since a new cgroup2 mount would reset the options of the host's.
fn clone_cgroups(view: &View, attributes: Attributes, plan: &Plan) -> Result<Source> {
    let set = attributes.set & !libc::MOUNT_ATTR__ATIME;
    let clone = |dir: &Path| {
        clone_from_host(dir, Depth::Recursive, Change { set, ..Change::default() })
            .with_context(|| format!("bind {dir:?}"))
    };
    match view {
        View::Unified(own) if plan.namespaces.has(Kind::Cgroup) => clone(own).map(Source::Mount),
        // Without a cgroup namespace, /proc/self/cgroup gives a path from the top.
        View::Unified(_) => clone(TOP.as_ref()).map(Source::Mount),
        View::Split(own) => Ok(Source::Hierarchies(clone(TOP.as_ref())?, own.clone())),
    }
}

/// The host's node at the same path, or else the one that udev lists under its numbers.
fn clone_device(device: &Device) -> Result<OwnedFd> {
    let class = if device.kind == DeviceKind::Block { "block" } else { "char" };
    let (major, minor) = (device.major.unwrap_or(0), device.minor.unwrap_or(0));
    let is_it = |path: &&Path| rustix::fs::stat(*path).is_ok_and(|file| device.matches(&file));
    let by_number = format!("/dev/{class}/{major}:{minor}");
    let path =
        [&device.path, Path::new(&by_number)].into_iter().find(is_it).with_context(|| {
            format!(
                "a user namespace can only bind devices, and the host has no {major}:{minor} there"
            )
        })?;
    Ok(clone_from_host(path, Depth::Top, Change::default())?)
}
