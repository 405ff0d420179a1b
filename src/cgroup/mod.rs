//! Control groups, by which the kernel limits, counts and freezes a set of processes.
//!
//! A cgroup is a directory under /sys/fs/cgroup, and each limit is a file in it. v2 has one tree
//! of them. v1 has a tree, or *hierarchy*, for each *controller*: memory, cpu, pids and so on.
//!
//! runbw always makes the directories and writes the limits itself. With the systemd driver it
//! also starts a scope first, and afterwards tells systemd what was written, so that it keeps it.

mod devices;
mod entrance;
mod files;
mod freezer;
mod hierarchy;
mod limits;
mod oom;
mod settings;
mod stats;
mod systemd;
mod top;
mod tree;
mod undo;
mod update;
mod view;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use crate::config::Annotations;
use crate::config::resources::Resources;
use crate::host::mountinfo::MountTable;
use devices::Policy;
use hierarchy::{Layout, Version};
use systemd::Scope;
use top::Top;

pub use entrance::Entrance;
pub use hierarchy::{Hierarchy, TOP};
pub use oom::OomWatch;
pub use view::View;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Driver {
    #[default]
    Cgroupfs,
    Systemd,
    Disabled,
}

pub struct Request<'a> {
    pub driver: Driver,
    pub id: &'a str,
    /// `linux.cgroupsPath`, which may be empty.
    pub path: &'a str,
    pub resources: &'a Resources,
    pub annotations: &'a Annotations,
    pub mounts: &'a MountTable,
    pub real_root: bool,
}

/// A container's cgroup, whether or not it exists yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cgroup {
    version: Version,
    /// Never empty.
    hierarchies: Vec<Hierarchy>,
    scope: Option<Scope>,
    /// The kernel takes device rules from real root alone. Nobody else can make a device node.
    filters_devices: bool,
}

impl Cgroup {
    /// Works out where the cgroup goes, and changes nothing. There is none for a caller who may
    /// not have one and asks for no limit.
    pub fn locate(request: &Request) -> Result<Option<Self>> {
        let layout = Layout::of(request.mounts);
        let version = layout.version;
        let settings = settings::translate(request.resources, version)?;
        let without = |reason: &str| match settings.iter().find(|setting| setting.restricts()) {
            Some(setting) => bail!("{}: needs a cgroup, and {reason}", setting.field),
            None => Ok(None),
        };
        if request.driver == Driver::Disabled {
            return without("the cgroup manager is disabled");
        }
        if layout.is_empty() {
            ensure!(
                !request.real_root || request.resources.devices.is_empty(),
                "linux.resources.devices: needs a cgroup, and none is mounted at /sys/fs/cgroup"
            );
            return without("none is mounted at /sys/fs/cgroup");
        }

        let path = Some(request.path).filter(|path| !path.is_empty());
        let (hierarchies, scope) = match request.driver {
            Driver::Systemd if !request.real_root && version == Version::V1 => {
                return without("systemd delegates none to a user on cgroup v1");
            }
            Driver::Systemd => {
                let (scope, path) = Scope::locate(request, path)?;
                (layout.at(&path), Some(scope))
            }
            _ => (layout.place(path.unwrap_or(request.id), request.real_root)?, None),
        };
        if hierarchies.is_empty() {
            return without(
                "this user may not make one: on cgroup v2, try --systemd-cgroup from a login",
            );
        }
        Ok(Some(Self { version, hierarchies, scope, filters_devices: request.real_root }))
    }

    /// Makes the cgroup and sets its limits. A scope cannot be empty, so systemd puts `first` in it.
    pub fn create(&self, resources: &Resources, first: Pid) -> Result<()> {
        if let Some(scope) = &self.scope {
            scope.start(resources, first, self.version)?;
            let dir = self.dir("name=systemd").context("systemd's own hierarchy is not mounted")?;
            ensure!(tree::pids(dir)?.contains(&first), "systemd could not start {scope}");
        }
        let (top, mut is_new) = (Top::open(), true);
        for hierarchy in &self.hierarchies {
            is_new &= tree::make(&top, hierarchy)?;
        }
        if self.version == Version::V2 {
            tree::enable_controllers(self.main_dir())?;
        }
        // A process would stop as it entered, and `create` would wait for it forever.
        ensure!(is_new || !self.is_frozen()?, "cgroup {:?} is frozen", self.main_dir());
        let policy = self.filters_devices.then(|| Policy::of(&resources.devices)).transpose()?;
        limits::Writer::for_create(self, is_new).set(resources, policy.as_ref())?;
        // On v1, systemd has just removed the directory of each controller that has no limit.
        if self.version == Version::V1 && self.scope.is_some() {
            self.hierarchies
                .iter()
                .try_for_each(|hierarchy| tree::make(&top, hierarchy).map(drop))?;
        }
        Ok(())
    }

    /// Lets a user of the host make cgroups below this one, though not change its limits. Only v2
    /// makes that safe, and as under runc, only a scope is handed over.
    pub fn delegate_to(&self, uid: u32) -> Result<()> {
        if self.version == Version::V2 && self.scope.is_some() {
            tree::delegate(self.main_dir(), uid)?;
        }
        Ok(())
    }

    /// The processes in the cgroup and below it.
    pub fn pids(&self) -> Result<Vec<Pid>> {
        tree::pids(self.main_dir())
    }

    /// Removes whatever exists of the cgroup, unless another container still lives in it.
    pub fn remove(&self) -> Result<()> {
        if tree::remove(&self.hierarchies)?
            && let Some(scope) = &self.scope
        {
            scope.stop()?;
        }
        Ok(())
    }

    /// The directory that holds a controller's files.
    fn dir(&self, controller: &str) -> Option<&Path> {
        let holds =
            |hierarchy: &&Hierarchy| self.version == Version::V2 || hierarchy.has(controller);
        self.hierarchies.iter().find(holds).map(|hierarchy| hierarchy.dir.as_path())
    }

    /// The directory that stands for the cgroup as a whole.
    fn main_dir(&self) -> &Path {
        self.dir("freezer").unwrap_or(&self.hierarchies[0].dir)
    }
}
