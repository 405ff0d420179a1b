//! Which namespaces a container makes, and which it joins.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::config::ids::IdMaps;
use crate::config::namespaces::{Clock, Kind, TimeOffset};
use crate::host::caller::Caller;
use crate::sys;

/// A kind that is in neither list is shared with the caller. A new user namespace comes to be in
/// both, since the runtime makes it and init joins it.
#[derive(Default, Serialize, Deserialize)]
pub struct Namespaces {
    pub new: Vec<Kind>,
    pub joined: Vec<Kind>,
    /// The descriptors of `joined`, in order.
    #[serde(skip)]
    pub joined_fds: Vec<OwnedFd>,
    pub id_maps: Option<IdMaps>,
    pub time_offsets: BTreeMap<Clock, TimeOffset>,
}

impl Namespaces {
    pub(super) fn plan(config: &Config, caller: &Caller) -> Result<Self> {
        let linux = &config.linux;
        let mut namespaces = Self {
            id_maps: linux.id_maps()?,
            time_offsets: linux.time_offsets.clone(),
            ..Self::default()
        };
        for (index, namespace) in linux.namespaces.iter().enumerate() {
            let (kind, path) = (namespace.kind, &namespace.path);
            match &**path {
                "" => namespaces.new.push(kind),
                path => namespaces.join(kind, path).with_context(|| {
                    format!("linux.namespaces[{index}]: open {kind} namespace {path:?}")
                })?,
            }
        }
        if !caller.is_privileged() && !namespaces.has(Kind::User) {
            let user = &config.process.user;
            namespaces.new.push(Kind::User);
            namespaces.id_maps = Some(IdMaps::caller_as(user.uid, user.gid));
        }
        // From a user namespace, nothing can be mounted in the caller's mount namespace.
        if namespaces.has(Kind::User) && !namespaces.has(Kind::Mount) {
            namespaces.new.push(Kind::Mount);
        }
        namespaces.check_settings(config)?;
        Ok(namespaces)
    }

    /// Adds the namespace at `path`, unless it is the caller's own.
    pub fn join(&mut self, kind: Kind, path: &str) -> Result<()> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let namespace = rustix::fs::open(path, flags, Mode::empty())?;
        let own = rustix::fs::stat(format!("/proc/self/ns/{}", kind.file_name()))?;
        let other = rustix::fs::fstat(&namespace)?;
        let is_of_kind = other.st_dev == own.st_dev
            && sys::namespace::kind(&namespace) == Ok(kind.flag().bits());
        ensure!(is_of_kind, "not a {kind} namespace");
        if other.st_ino != own.st_ino {
            self.add_joined(kind, namespace);
        }
        Ok(())
    }

    pub fn add_joined(&mut self, kind: Kind, namespace: OwnedFd) {
        self.joined.push(kind);
        self.joined_fds.push(namespace);
    }

    /// Takes out the user namespace, for a caller that must join it before anything else.
    pub fn take_user_fd(&mut self) -> Option<OwnedFd> {
        let index = self.joined.iter().position(|&kind| kind == Kind::User)?;
        self.joined.remove(index);
        Some(self.joined_fds.remove(index))
    }

    /// Whether init starts in its new network namespace. That is slow to make, and later on it
    /// would keep bwrap's unmounts waiting for RCU.
    pub fn makes_network_early(&self) -> bool {
        self.is_new(Kind::Network) && !self.has_inner_user()
    }

    /// A user namespace that is still to join, and so lies below the one that bwrap runs in.
    pub fn inner_user(&self) -> Option<BorrowedFd<'_>> {
        self.joined_fd(Kind::User)
    }

    pub fn has_inner_user(&self) -> bool {
        self.joined.contains(&Kind::User)
    }

    /// Whether the container's namespace of this kind is not the caller's.
    pub fn has(&self, kind: Kind) -> bool {
        self.is_new(kind) || self.joined.contains(&kind)
    }

    pub fn is_new(&self, kind: Kind) -> bool {
        self.new.contains(&kind)
    }

    pub fn joined_fd(&self, kind: Kind) -> Option<BorrowedFd<'_>> {
        let mut joined = self.joined.iter().zip(&self.joined_fds);
        joined.find(|(joined, _)| **joined == kind).map(|(_, fd)| fd.as_fd())
    }

    /// Without its namespace, each of these settings would change the host.
    fn check_settings(&self, config: &Config) -> Result<()> {
        let require = |field: &str, is_set: bool, kind| {
            ensure!(!is_set || self.has(kind), "{field}: needs a {kind} namespace of its own");
            Ok(())
        };
        let linux = &config.linux;
        require("hostname", !config.hostname.is_empty(), Kind::Uts)?;
        require("domainname", !config.domainname.is_empty(), Kind::Uts)?;
        require("linux.netDevices", !linux.net_devices.is_empty(), Kind::Network)?;
        for sysctl in linux.sysctl.keys() {
            require(&format!("linux.sysctl: {:?}", sysctl.name), true, sysctl.namespace)?;
        }
        let possible = linux.time_offsets.is_empty() || self.is_new(Kind::Time);
        ensure!(possible, "linux.timeOffsets: needs a new time namespace");
        Ok(())
    }
}
