//! The stored format. A change that an older runbw would misread takes a new `VERSION`, and a
//! migration from this one.

use std::path::PathBuf;

use anyhow::Result;
use oci_spec::runtime::{ContainerState, State};
use serde::{Deserialize, Serialize};

use super::{ContainerId, Identity};
use crate::cgroup::Cgroup;
use crate::config::hooks::Hook;
use crate::config::namespaces::Kind;
use crate::config::process::Process;
use crate::config::{Annotations, OCI_VERSION};
use crate::host::random;
use crate::plan::Confinement;
use crate::seccomp::Filter;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: u32,
    pub id: ContainerId,
    pub bundle: PathBuf,
    pub rootfs: PathBuf,
    /// RFC 3339, in nanoseconds.
    pub created: String,
    pub annotations: Annotations,
    pub cgroup: Option<Cgroup>,
    pub handle: Handle,
    pub user_namespace: Option<UserNamespace>,
    pub first_process: Option<Identity>,
    pub attached_root: Option<AttachedRoot>,
    pub poststart: Vec<Hook>,
    pub poststop: Vec<Hook>,
}

/// The strongest way there is to find the container's processes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Handle {
    /// It has one of its own, which no process can leave.
    PidNamespace,
    /// Its cgroup was empty when it was created.
    Cgroup,
    /// It has neither.
    Tag(Tag),
}

/// The name of a variable and of a mount, which only one container's processes have.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Tag(String);

/// What the search for processes must know of a container's user namespace.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum UserNamespace {
    /// A tagged container's own.
    Branded(Brand),
    /// One that was given by path, and so may be another container's.
    Joined,
}

/// Tells a user namespace from a later one with the same inode number.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Brand {
    pub inode: u64,
    pub nonce: u32,
}

/// The container's root, mounted in a namespace that outlives it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AttachedRoot {
    pub mount_id: u64,
    /// `None` for the caller's.
    pub namespace: Option<PathBuf>,
}

/// What `exec` needs to confine a process as the first one was.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Template {
    pub namespaces: Vec<Kind>,
    /// Whether the container's root is not the root of its mount namespace.
    pub chrooted: bool,
    pub process: Process,
    pub confinement: Confinement,
    pub filter: Option<Filter>,
    pub listener: Option<Listener>,
    /// Its own, and those of the containers that it was started in.
    pub tags: Vec<Tag>,
}

/// Who answers the calls that seccomp is to notify of.
#[derive(Serialize, Deserialize)]
pub struct Listener {
    pub path: PathBuf,
    pub metadata: Option<String>,
}

impl Record {
    pub const VERSION: u32 = 1;

    /// What hooks and the seccomp listener are told.
    pub fn oci_state(&self, status: ContainerState) -> State {
        let lives = status != ContainerState::Stopped;
        let annotations = Some(&self.annotations).filter(|all| !all.is_empty());
        let mut state = State::default();
        state
            .set_version(OCI_VERSION.into())
            .set_id(self.id.to_string())
            .set_status(status)
            .set_pid(self.first_process.filter(|_| lives).map(|first| first.pid))
            .set_bundle(self.bundle.clone())
            .set_annotations(annotations.map(|all| all.clone().into_iter().collect()));
        state
    }
}

impl Template {
    /// The listener, if there is one, and what it is to be told.
    pub fn listener_with(
        &self,
        record: &Record,
        status: ContainerState,
    ) -> Option<(&Listener, State)> {
        self.listener.as_ref().map(|listener| (listener, record.oci_state(status)))
    }
}

impl Tag {
    const PREFIX: &str = "RUNBW_TAG_";

    pub fn random() -> Result<Self> {
        Ok(Self(format!("{}{:032X}", Self::PREFIX, u128::from_ne_bytes(random::bytes()?))))
    }

    pub fn parse(name: &[u8]) -> Option<Self> {
        let digits = name.strip_prefix(Self::PREFIX.as_bytes())?;
        let is_tag = digits.len() == 32 && digits.iter().all(u8::is_ascii_hexdigit);
        is_tag.then(|| Self(String::from_utf8_lossy(name).into_owned()))
    }

    pub fn name(&self) -> &str {
        &self.0
    }
}
