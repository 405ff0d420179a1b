//! The user, groups and capabilities of a process.

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use rustix::process::{Gid, Uid, getegid, geteuid};
use rustix::thread::{self as kernel, CapabilitySet, CapabilitySets};

use crate::config::capabilities::{Capabilities, Set};
use crate::config::ids::{IdMaps, IdRange, maps_container_id, set_up_id};
use crate::config::process::User;
use crate::host::procfs::Procfs;

/// What the user namespace of this process allows.
pub struct Ids {
    pub maps: IdMaps,
    can_set_groups: bool,
    /// The uid and gid that this process came with.
    callers: (u32, u32),
}

impl Ids {
    pub fn of_self(procfs: &Procfs) -> Result<Self> {
        let map = |path| procfs.text(path).map(|text| IdRange::parse_map(&text));
        Ok(Self {
            maps: IdMaps { uid: map("self/uid_map")?, gid: map("self/gid_map")? },
            can_set_groups: procfs.text("self/setgroups")?.starts_with("allow"),
            callers: (geteuid().as_raw(), getegid().as_raw()),
        })
    }

    /// What `of_self` would read in the machine's own user namespace.
    pub fn of_real_root() -> Self {
        let all = || vec![IdRange { container: 0, host: 0, size: u32::MAX }];
        let maps = IdMaps { uid: all(), gid: all() };
        Self { maps, can_set_groups: true, callers: (0, getegid().as_raw()) }
    }

    /// The caller's own id may have no mapping here, and could then create no file.
    pub fn become_set_up_user(&self) -> Result<()> {
        kernel::set_keep_capabilities(true)?;
        switch_ids(set_up_id(&self.maps.uid), set_up_id(&self.maps.gid))
    }

    /// For the set-up user, who may be shut out where the caller is not. The caller must be mapped.
    pub fn as_caller(&self, job: impl FnOnce() -> Result<()>) -> Result<()> {
        let (uid, gid) = self.callers;
        let is_mapped = maps_container_id(&self.maps.gid, gid);
        switch_ids(uid, if is_mapped { gid } else { set_up_id(&self.maps.gid) })?;
        job().and_then(|()| self.become_set_up_user())
    }

    pub fn check(&self, user: &User) -> Result<()> {
        let groups = user.additional_gids.iter().filter(|_| self.can_set_groups);
        let groups = groups.map(|&gid| ("additionalGids", gid, &self.maps.gid));
        let own = [("uid", user.uid, &self.maps.uid), ("gid", user.gid, &self.maps.gid)];
        for (field, id, map) in own.into_iter().chain(groups) {
            let is_mapped = maps_container_id(map, id);
            ensure!(is_mapped, "process.user.{field}: {id} is not mapped in the user namespace");
        }
        Ok(())
    }

    /// Leaves the process with `capabilities` and, until `set_capabilities`, with `kept`.
    pub fn become_user(
        &self,
        user: &User,
        keep_groups: bool,
        capabilities: &Capabilities,
        kept: CapabilitySet,
    ) -> Result<()> {
        if self.can_set_groups && !keep_groups {
            let groups: Vec<_> = user.additional_gids.iter().copied().map(Gid::from_raw).collect();
            kernel::set_thread_groups(&groups).context("process.user.additionalGids")?;
        }
        limit_bounding_set(capabilities).context("process.capabilities.bounding")?;
        switch_ids(user.uid, user.gid).context("process.user")?;
        set_capabilities(capabilities, kept)?;
        // Unless uid 0 was left behind, those that carried init across its exec are still raised.
        kernel::clear_ambient_capability_set()?;
        raise_ambient(capabilities.ambient).context("process.capabilities.ambient")
    }
}

pub fn set_capabilities(capabilities: &Capabilities, kept: CapabilitySet) -> Result<()> {
    let held = kernel::capabilities(None)?.permitted;
    let sets = CapabilitySets {
        effective: (capabilities.effective.0 | kept) & held,
        permitted: (capabilities.permitted.0 | kept) & held,
        inheritable: capabilities.inheritable.0 & held,
    };
    kernel::set_capabilities(None, sets).context("process.capabilities")
}

/// Lets every capability survive an exec by a user other than root.
pub fn keep_capabilities_across_exec() -> Result<()> {
    let held = kernel::capabilities(None)?;
    kernel::set_capabilities(None, CapabilitySets { inheritable: held.permitted, ..held })?;
    Ok(raise_ambient(Set(held.permitted))?)
}

/// Keeps the capabilities, which the kernel would take from the effective set.
fn switch_ids(uid: u32, gid: u32) -> Result<()> {
    let held = kernel::capabilities(None)?;
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    kernel::set_thread_res_gid(gid, gid, gid).context("set the gid")?;
    kernel::set_thread_res_uid(uid, uid, uid).context("set the uid")?;
    Ok(kernel::set_capabilities(None, held)?)
}

fn limit_bounding_set(capabilities: &Capabilities) -> rustix::io::Result<()> {
    // By number, to reach capabilities that are newer than runbw.
    let all = (0..64).map(|number| CapabilitySet::from_bits_retain(1 << number));
    for capability in all.filter(|&capability| !capabilities.bounding.0.contains(capability)) {
        match kernel::remove_capability_from_bounding_set(capability) {
            Err(Errno::INVAL) => break,
            result => result?,
        }
    }
    Ok(())
}

fn raise_ambient(set: Set) -> rustix::io::Result<()> {
    set.each()
        .try_for_each(|capability| kernel::configure_capability_in_ambient_set(capability, true))
}
