//! What the scaffold needs, and bwrap has no option for.

use std::fs::{self, File};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns, unshare};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::process::{DumpableBehavior, chroot, fchdir, set_dumpable_behavior};
use serde::{Deserialize, Serialize};

use super::courier::Delivery;
use super::scaffold::{Bind, open};
use crate::host::channel::Channel;
use crate::host::child::Child;
use crate::host::procfs::Procfs;
use crate::sys;
use crate::sys::mount::{Change, Depth};

#[derive(Serialize, Deserialize)]
pub struct Amendments {
    /// bwrap makes every bind `nosuid`; these are not on the host.
    pub suid_mounts: Vec<PathBuf>,
    pub shortcuts: Vec<Bind>,
}

impl Amendments {
    /// For a process in the scaffold, with the privileges that bwrap had.
    pub fn apply(&self) -> Result<()> {
        for mount in &self.suid_mounts {
            allow_suid(mount).with_context(|| format!("allow setuid programs on {mount:?}"))?;
        }
        self.shortcuts.iter().try_for_each(|Bind { source, target }| {
            bind(source, target).with_context(|| format!("bind {source:?}"))
        })
    }

    /// For an init in a `user_namespace` below bwrap's, which can neither enter the scaffold nor
    /// amend it. A child of this process does, and sends init a copy that is that namespace's.
    pub fn apply_for(
        &self,
        user_namespace: BorrowedFd,
        delivery: Delivery,
        init: &Channel,
    ) -> Result<()> {
        let procfs = Procfs::open()?;
        Child::run(|| {
            setns(&delivery.mount_namespace, CloneFlags::CLONE_NEWNS)?;
            fchdir(&delivery.root).and_then(|()| chroot("."))?;
            // First, since the copy has its flags locked.
            self.apply()?;
            // It may be a running container's, and this process is the host's root.
            set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
            setns(user_namespace, CloneFlags::CLONE_NEWUSER).context("join the user namespace")?;
            unshare(CloneFlags::CLONE_NEWNS).context("copy the scaffold")?;
            let mount_namespace = procfs.file("self/ns/mnt", OFlags::RDONLY)?.into();
            Delivery { mount_namespace, root: open("/".as_ref())?, ..delivery }.send(init)
        })
    }
}

fn allow_suid(path: &Path) -> rustix::io::Result<()> {
    let change = Change { clear: libc::MOUNT_ATTR_NOSUID, ..Change::default() };
    match open(path).and_then(|mount| sys::mount::change(mount, Depth::Top, change)) {
        // Hidden by another mount, gone, or out of the caller's reach: it stays as it is.
        Err(Errno::INVAL | Errno::NOENT | Errno::ACCESS | Errno::LOOP) => Ok(()),
        result => result,
    }
}

fn bind(source: &Path, target: &Path) -> Result<()> {
    let mount = File::from(sys::mount::clone(open(source)?, "", Depth::Recursive)?);
    fs::create_dir_all(target.parent().unwrap_or(target))?;
    if mount.metadata()?.is_dir() { fs::create_dir(target) } else { fs::write(target, "") }?;
    Ok(sys::mount::attach(mount, open(target)?)?)
}
