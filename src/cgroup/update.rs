//! Changes the limits of a cgroup that is in use.

use anyhow::{Context, Result, ensure};

use super::devices::Policy;
use super::hierarchy::Version;
use super::undo::Undo;
use super::{Cgroup, files, limits};
use crate::config::resources::Resources;

impl Cgroup {
    /// Sets what `resources` gives. After a failure, all is as it was.
    pub fn update(&self, resources: &Resources) -> Result<()> {
        check_memory_use(self, resources)?;
        let resources = completed(self, resources)?;
        let has_rules = self.filters_devices && !resources.devices.is_empty();
        let policy = has_rules.then(|| Policy::of(&resources.devices)).transpose()?;
        let mut undo = Undo::default();
        let written = limits::Writer::for_update(self, &mut undo).set(&resources, policy.as_ref());
        written.inspect_err(|_| undo.take_back())
    }
}

/// v2 would kill processes to get below a new limit, where v1 refuses it.
fn check_memory_use(cgroup: &Cgroup, resources: &Resources) -> Result<()> {
    let limit = resources.memory.limit;
    if resources.memory.check_before_update && limit > 0 && cgroup.version == Version::V2 {
        let field = "linux.resources.memory.limit";
        let used: i64 = files::read(cgroup.main_dir(), "memory.current").context(field)?.parse()?;
        ensure!(limit > used, "{field}: the container already uses {used} bytes");
    }
    Ok(())
}

/// Fills in, from the cgroup, the other half of values that only make sense as a pair.
fn completed(cgroup: &Cgroup, resources: &Resources) -> Result<Resources> {
    let current = |controller, file| match cgroup.dir(controller) {
        Some(dir) => files::read_if_present(dir, file),
        None => Ok(String::new()),
    };
    let mut resources = resources.clone();
    let Resources { cpu, memory, .. } = &mut resources;
    if (cpu.quota == 0) != (cpu.period == 0) {
        let pair = match cgroup.version {
            Version::V1 => {
                current("cpu", "cpu.cfs_quota_us")? + " " + &current("cpu", "cpu.cfs_period_us")?
            }
            Version::V2 => current("cpu", "cpu.max")?,
        };
        let (quota, period) = pair.split_once(' ').unwrap_or_default();
        match cpu.quota {
            0 => cpu.quota = quota.parse().unwrap_or(-1),
            _ => cpu.period = period.parse().unwrap_or(0),
        }
    }
    // systemd's way to end `idle` is to reset the weight, which must not happen for nothing.
    if cpu.idle == Some(0) && current("cpu", "cpu.idle")? == "0" {
        cpu.idle = None;
    }
    if cgroup.version == Version::V2 && memory.swap > 0 && memory.limit == 0 {
        memory.limit = current("memory", "memory.max")?.parse().unwrap_or(0);
    }
    Ok(resources)
}
