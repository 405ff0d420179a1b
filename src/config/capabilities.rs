//! `process.capabilities`: which of root's powers a process has.

use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};

use crate::log;

/// The five sets. One that is left out is empty.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    /// The most that running a program can grant.
    pub bounding: Set,
    /// What the kernel checks.
    pub effective: Set,
    /// What a program whose file asks for it may keep.
    pub inheritable: Set,
    /// What the process may make effective.
    pub permitted: Set,
    /// What an ordinary program keeps, even if its user is not root.
    pub ambient: Set,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub struct Set(pub CapabilitySet);

impl Capabilities {
    /// Leaves out, with a warning as the spec asks, what the kernel would not grant.
    pub fn limit_to(&mut self, held: CapabilitySet) {
        let Self { bounding, effective, inheritable, permitted, ambient } = self;
        let mut lacking = CapabilitySet::empty();
        for set in [bounding, effective, &mut *inheritable, &mut *permitted, &mut *ambient] {
            lacking |= set.0 - held;
            set.0 &= held;
        }
        if !lacking.is_empty() {
            let names = Set(lacking).names().join(", ");
            log::warn(format_args!("process.capabilities: the caller cannot grant {names}"));
        }
        let unraisable = ambient.0 - (inheritable.0 & permitted.0);
        if !unraisable.is_empty() {
            let names = Set(unraisable).names().join(", ");
            log::warn(format_args!(
                "process.capabilities.ambient: not both permitted and inheritable: {names}"
            ));
            ambient.0 -= unraisable;
        }
    }

    /// `exec --cap`. As in runc, nothing becomes inheritable that was not.
    pub fn add(&mut self, Set(added): Set) {
        self.bounding.0 |= added;
        self.effective.0 |= added;
        self.permitted.0 |= added;
        self.ambient.0 |= added & self.inheritable.0;
    }
}

impl Set {
    pub const ALL: Self = Self(CapabilitySet::all());

    pub fn names(self) -> Vec<String> {
        self.0.iter_names().map(|(name, _)| format!("CAP_{name}")).collect()
    }

    /// Each capability on its own.
    pub fn each(self) -> impl Iterator<Item = CapabilitySet> {
        self.0.iter_names().map(|(_, capability)| capability)
    }
}

impl Default for Set {
    fn default() -> Self {
        Self(CapabilitySet::empty())
    }
}

impl From<Vec<String>> for Set {
    fn from(names: Vec<String>) -> Self {
        let known = names.iter().filter_map(|name| {
            let capability = name.strip_prefix("CAP_").and_then(CapabilitySet::from_name);
            if capability.is_none() {
                log::warn(format_args!("ignoring the unknown capability {name:?}"));
            }
            capability
        });
        Self(known.collect())
    }
}

impl From<Set> for Vec<String> {
    fn from(set: Set) -> Self {
        set.names()
    }
}
