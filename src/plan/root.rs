//! The container's file system: where each mount comes from, and how each device is made.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

use super::namespaces::Namespaces;
use crate::bwrap::scaffold::{Layout, Scaffold};
use crate::config::Bundle;
use crate::config::devices::{Device, DeviceKind};
use crate::config::ids::{IdMaps, host_id, maps_host_id, set_up_id};
use crate::config::mount::Mount;
use crate::config::mount_options::{MountOptions, Propagation, Sharing};
use crate::config::namespaces::Kind;
use crate::config::text::{ContainerPath, Text};
use crate::host::caller::Caller;

#[derive(Serialize, Deserialize)]
pub struct RootPlan {
    pub host_path: PathBuf,
    pub scaffold_path: PathBuf,
    pub read_only: bool,
    pub propagation: Option<Propagation>,
    pub mounts: Vec<MountPlan>,
    /// `None` if /dev is bound from the host, and so is not runbw's to fill.
    pub devices: Option<Vec<DevicePlan>>,
    pub masked_paths: Vec<ContainerPath>,
    pub readonly_paths: Vec<ContainerPath>,
    pub mount_label: Text,
}

#[derive(Serialize, Deserialize)]
pub struct MountPlan {
    pub destination: ContainerPath,
    pub origin: Origin,
    pub options: MountOptions,
}

#[derive(Serialize, Deserialize)]
pub enum Origin {
    /// One of bwrap's binds, at this path in the scaffold.
    Scaffold(PathBuf),
    /// A bind that bwrap cannot make: id-mapped, a peer of the host's mount, or a namespace file.
    Host {
        path: PathBuf,
        id_maps: Option<IdMaps>,
        stays_peer: bool,
    },
    Tmpfs {
        source: Text,
    },
    Cgroup,
    FileSystem {
        fs_type: Text,
        source: Text,
    },
    /// No new mount: new options for the one that is there.
    Remount,
}

#[derive(Serialize, Deserialize)]
pub enum DevicePlan {
    Make(Device),
    /// A user namespace cannot make devices, so it gets the host's.
    Bind(Device),
}

impl MountPlan {
    /// Whether it is a proc or a sysfs, the file systems that masks are for.
    pub fn shows_kernel(&self) -> bool {
        matches!(&self.origin, Origin::FileSystem { fs_type, .. } if matches!(&**fs_type, "proc" | "sysfs"))
    }
}

impl RootPlan {
    pub(super) fn new(
        bundle: &Bundle,
        namespaces: &Namespaces,
        caller: &Caller,
    ) -> Result<(Self, Scaffold)> {
        let (config, linux) = (&bundle.config, &bundle.config.linux);
        let root = bundle.dir.join(&config.root.path);
        let host_path = fs::canonicalize(root.join("."))
            .with_context(|| format!("root.path: open {root:?}"))?;
        let propagation = linux.root_propagation()?;
        let shares_with_host = propagation.is_some_and(|root| root.sharing == Sharing::Shared)
            && !namespaces.has(Kind::User);

        let mut mounts = Vec::with_capacity(config.mounts.len());
        for (index, mount) in config.mounts.iter().enumerate() {
            let Mount { destination, options, .. } = mount;
            let origin = origin(mount, &bundle.dir, shares_with_host, namespaces)
                .and_then(|origin| check_destination(index, mount, origin))
                .with_context(|| format!("mount {destination:?}"))?;
            mounts.push(MountPlan {
                destination: destination.clone(),
                origin,
                options: options.clone(),
            });
        }
        let mut sources: Vec<&mut PathBuf> = mounts
            .iter_mut()
            .filter_map(|mount| match &mut mount.origin {
                Origin::Scaffold(path) => Some(path),
                _ => None,
            })
            .collect();
        let is_not_root = |IdMaps { uid: map, .. }: &IdMaps| {
            maps_host_id(map, caller.uid) && host_id(map, set_up_id(map)) != Some(caller.uid)
        };
        let layout = Layout {
            whole_host: config.hooks.any_before_pivot(),
            opens_as_caller: namespaces.has(Kind::User)
                && (caller.is_privileged() || namespaces.id_maps.as_ref().is_some_and(is_not_root)),
        };
        let (scaffold, scaffold_path) = Scaffold::stage(&host_path, &mut sources, layout);

        let can_make = caller.real_root
            && caller.capabilities.contains(CapabilitySet::MKNOD)
            && !namespaces.has(Kind::User);
        let plan = Self {
            host_path,
            scaffold_path,
            read_only: config.root.readonly,
            propagation,
            devices: devices(&linux.devices, &mounts, can_make),
            mounts,
            masked_paths: linux.masked_paths.clone(),
            readonly_paths: linux.readonly_paths.clone(),
            mount_label: linux.mount_label.clone(),
        };
        Ok((plan, scaffold))
    }
}

fn origin(
    mount: &Mount,
    bundle: &Path,
    root_shares_with_host: bool,
    namespaces: &Namespaces,
) -> Result<Origin> {
    let Mount { fs_type, source, options, id_maps, .. } = mount;
    if options.remount {
        return Ok(Origin::Remount);
    }
    if options.bind.is_none() {
        return Ok(match &**fs_type {
            "tmpfs" => Origin::Tmpfs { source: source.clone() },
            "cgroup" => Origin::Cgroup,
            _ => Origin::FileSystem { fs_type: fs_type.clone(), source: source.clone() },
        });
    }
    let path = bundle.join(source);
    let has_maps = options.id_map.is_none() || id_maps.is_some() || namespaces.has(Kind::User);
    ensure!(has_maps, "idmap needs uidMappings and gidMappings, or a user namespace");
    let stays_peer = root_shares_with_host
        && options.propagation.iter().all(|given| given.sharing == Sharing::Shared);
    let from_host = |path| Origin::Host { path, id_maps: id_maps.clone(), stays_peer };
    match fs::canonicalize(&path) {
        Ok(path) if stays_peer || options.id_map.is_some() => Ok(from_host(path)),
        Ok(path) => Ok(Origin::Scaffold(path)),
        // A link such as /proc/1/ns/net leads to a file that has no path.
        Err(_) if path.exists() => Ok(from_host(path)),
        Err(error) => Err(error).with_context(|| format!("open source {path:?}")),
    }
}

fn check_destination(index: usize, mount: &Mount, origin: Origin) -> Result<Origin> {
    let is_root_overlay = index == 0 && &*mount.fs_type == "overlay";
    ensure!(
        !mount.destination.is("/") || is_root_overlay || mount.options.remount,
        "only an overlay, as the first mount, can cover the root"
    );
    if let (true, Origin::Scaffold(path) | Origin::Host { path, .. }) =
        (mount.destination.is("/proc"), &origin)
    {
        let is_proc = rustix::fs::statfs(path)?.f_type == rustix::fs::PROC_SUPER_MAGIC;
        ensure!(is_proc, "cannot be mounted: {path:?} is not of type proc");
    }
    Ok(origin)
}

fn devices(listed: &[Device], mounts: &[MountPlan], can_make: bool) -> Option<Vec<DevicePlan>> {
    let dev = mounts.iter().rfind(|mount| mount.destination.is("/dev") && !mount.options.remount);
    if dev.is_some_and(|mount| mount.options.bind.is_some()) {
        return None;
    }
    let is_taken = |path: &ContainerPath| {
        listed.iter().any(|device| device.path == *path)
            || mounts.iter().any(|mount| mount.destination == *path)
    };
    // With no mount on /dev, a default device that was made would stay behind in the image.
    let defaults = Device::defaults()
        .filter(|device| !is_taken(&device.path))
        .map(|device| (can_make && dev.is_some(), device));
    let listed = listed
        .iter()
        .filter(|device| !device.path.is("/dev/ptmx"))
        .map(|device| (can_make || device.kind == DeviceKind::Fifo, device.clone()));
    let plan =
        |(make, device)| if make { DevicePlan::Make(device) } else { DevicePlan::Bind(device) };
    Some(defaults.chain(listed).map(plan).collect())
}
