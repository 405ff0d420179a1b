//! How a new process gets into a cgroup.

use std::os::fd::OwnedFd;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;

use super::hierarchy::{self, Version};
use super::top::Top;
use super::{Cgroup, files};

/// The ways into a cgroup that avoid the kernel's global lock for moving a process.
pub struct Entrance {
    /// The v2 directory, for `CLONE_INTO_CGROUP`.
    pub unified: Option<OwnedFd>,
    /// The v1 `tasks` files, to which a process writes `0`.
    pub tasks: Vec<OwnedFd>,
}

impl Cgroup {
    /// Each of `sub_cgroups` is `[CONTROLLER,...:]PATH`, an existing cgroup below this one.
    pub fn entrance(&self, sub_cgroups: &[String]) -> Result<Entrance> {
        let mut below = vec![Path::new(""); self.hierarchies.len()];
        for sub_cgroup in sub_cgroups {
            self.choose(sub_cgroup, &mut below)
                .with_context(|| format!("--cgroup {sub_cgroup:?}"))?;
        }
        let mut entrance = Entrance { unified: None, tasks: Vec::new() };
        let top = Top::open();
        for (hierarchy, below) in self.hierarchies.iter().zip(below) {
            let dir = hierarchy.dir.join(below);
            match hierarchy.version() {
                Version::V1 => entrance.tasks.push(top.open_to_write(&dir.join("tasks"))?),
                Version::V2 => entrance.unified = Some(files::open_dir(&dir)?),
            }
        }
        Ok(entrance)
    }

    /// For a process that joins the container whose first process is `first`.
    pub fn entrance_beside(&self, first: Pid, sub_cgroups: &[String]) -> Result<Entrance> {
        let dir = self.main_dir();
        // A v2 cgroup that passes controllers down takes no process: an init system in the
        // container has taken it over, and moved below it.
        if sub_cgroups.is_empty()
            && self.version == Version::V2
            && !files::read(dir, "cgroup.subtree_control")?.is_empty()
            && let moved_to = hierarchy::unified_cgroup_of(&first.to_string())?
            && moved_to.starts_with(dir)
        {
            return Ok(Entrance { unified: Some(files::open_dir(&moved_to)?), tasks: Vec::new() });
        }
        self.entrance(sub_cgroups)
    }

    fn choose<'a>(&self, sub_cgroup: &'a str, below: &mut [&'a Path]) -> Result<()> {
        let (controllers, path) = sub_cgroup.split_once(':').unwrap_or(("", sub_cgroup));
        let path = Path::new(path.trim_start_matches('/'));
        let climbs = path.components().any(|part| part == Component::ParentDir);
        ensure!(!climbs, "not below the container's cgroup");
        if controllers.is_empty() {
            below.fill(path);
            return Ok(());
        }
        for controller in controllers.split(',') {
            let index = self.hierarchies.iter().position(|hierarchy| hierarchy.has(controller));
            below[index.with_context(|| format!("no cgroup v1 controller {controller:?}"))?] = path;
        }
        Ok(())
    }

    /// Lets `parent` fork into the cgroup. A login session lies outside the part of the tree that
    /// its user owns, so only systemd can move a process from there into a user's scope.
    pub fn admit(&self, parent: Pid) -> Result<()> {
        match &self.scope {
            Some(scope)
                if self.version == Version::V2 && !hierarchy::may_enter(self.main_dir())? =>
            {
                scope.attach(parent)
            }
            _ => Ok(()),
        }
    }
}
