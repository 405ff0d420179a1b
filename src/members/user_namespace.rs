//! Knowing a container's user namespace again. No process can leave it, except for one inside it.
//!
//! Between two verbs nothing holds the namespace open, so its inode number may pass to another.
//! A random number in its map of project ids tells the two apart: that map can be written only
//! once, and inside a user namespace it grants nothing.

use std::cell::OnceCell;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Result, bail, ensure};
use rustix::fs::fstat;
use rustix::process::{DumpableBehavior, Pid, set_dumpable_behavior};

use super::namespace;
use crate::config::ids::IdRange;
use crate::config::namespaces::Kind;
use crate::host::child::{Child, Exit};
use crate::host::procfs::Procfs;
use crate::host::random;
use crate::process::namespaces;
use crate::state::Brand;

const MAP: &str = "self/projid_map";

/// `None` if the caller's own namespace has no project id to hand down.
pub fn brand(namespace: BorrowedFd) -> Result<Option<Brand>> {
    let Some(own) = project_ids(&Procfs::open()?) else { return Ok(None) };
    // The highest number is no id.
    let nonce = u32::from_ne_bytes(random::bytes()?) % u32::MAX;
    let line = format!("{nonce} {} 1", own.container);
    // Nobody is in there yet, and a process that is not dumpable could not open the map to write.
    let write = |procfs: &Procfs| procfs.write(MAP, &line).is_ok();
    let exit = inside(namespace, DumpableBehavior::Dumpable, write)?;
    ensure!(exit == Exit::Code(0), "mark the user namespace: writing projid_map {exit}");
    Ok(Some(Brand { inode: fstat(namespace)?.st_ino, nonce }))
}

pub struct Branded {
    brand: Brand,
    /// The namespace that has the inode number, and keeps it while it is open, and the verdict.
    examined: OnceCell<(OwnedFd, bool)>,
}

impl Branded {
    pub fn new(brand: Brand) -> Self {
        Self { brand, examined: OnceCell::new() }
    }

    pub fn holds(&self, pid: Pid) -> Result<bool> {
        let Some(namespace) = namespace::around(pid, Kind::User, self.brand.inode)? else {
            return Ok(false);
        };
        if let Some((_, verdict)) = self.examined.get() {
            return Ok(*verdict);
        }
        let verdict = self.has_brand(namespace.as_fd())?;
        Ok(self.examined.get_or_init(|| (namespace, verdict)).1)
    }

    fn has_brand(&self, namespace: BorrowedFd) -> Result<bool> {
        let has_nonce =
            |procfs: &_| project_ids(procfs).is_some_and(|ids| ids.container == self.brand.nonce);
        // The sweep of another runbw may find the child in there, and kill it.
        for _ in 0..10 {
            // It holds runbw's memory and descriptors, which the container must not inspect.
            if let Exit::Code(code) = inside(namespace, DumpableBehavior::NotDumpable, has_nonce)? {
                return Ok(code == 0);
            }
        }
        bail!("look into the container's user namespace: the process keeps being killed")
    }
}

fn project_ids(procfs: &Procfs) -> Option<IdRange> {
    IdRange::parse_map(&procfs.text(MAP).ok()?).first().copied()
}

/// A map is reached only through a process in its namespace, and there may be no other.
fn inside(
    namespace: BorrowedFd,
    dumpable: DumpableBehavior,
    succeeds: impl FnOnce(&Procfs) -> bool,
) -> Result<Exit> {
    let procfs = Procfs::open()?;
    let mut child = Child::fork(|| {
        let has_joined = set_dumpable_behavior(dumpable).is_ok()
            && namespaces::join(Kind::User, namespace).is_ok();
        i32::from(!(has_joined && succeeds(&procfs)))
    })?;
    child.wait()
}
