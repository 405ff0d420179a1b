//! A mount's `options`, sorted by what each one acts on.

use anyhow::{Result, ensure};
use libc::{
    MOUNT_ATTR__ATIME as ATIME, MOUNT_ATTR_NOATIME as NOATIME, MOUNT_ATTR_NODEV as NODEV,
    MOUNT_ATTR_NODIRATIME as NODIRATIME, MOUNT_ATTR_NOEXEC as NOEXEC, MOUNT_ATTR_NOSUID as NOSUID,
    MOUNT_ATTR_NOSYMFOLLOW as NOSYMFOLLOW, MOUNT_ATTR_RDONLY as RDONLY,
    MOUNT_ATTR_RELATIME as RELATIME, MOUNT_ATTR_STRICTATIME as STRICTATIME,
};
use serde::{Deserialize, Serialize};

use super::text::Text;
use crate::sys::mount::{Change, Depth};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MountOptions {
    pub bind: Option<Depth>,
    pub attributes: Attributes,
    /// `rro` and its kin.
    #[serde(skip_serializing_if = "Attributes::is_empty")]
    pub recursive_attributes: Attributes,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub propagation: Vec<Propagation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id_map: Option<Depth>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub copy_up: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub remount: bool,
    /// For the file system itself: `size=1m`, `sync`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub data: Vec<String>,
}

/// The `MOUNT_ATTR_*` bits that options name. Those in neither field were not mentioned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attributes {
    pub set: u64,
    pub clear: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Propagation {
    pub sharing: Sharing,
    pub depth: Depth,
}

/// Whether what is later mounted below a mount also shows below its copies, in any namespace.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sharing {
    /// Nothing travels.
    Private = libc::MS_PRIVATE as isize,
    /// Mounts travel from the original to this copy, and not back.
    Slave = libc::MS_SLAVE as isize,
    /// Mounts travel both ways.
    Shared = libc::MS_SHARED as isize,
    /// Private, and cannot be copied.
    Unbindable = libc::MS_UNBINDABLE as isize,
}

/// Each attribute option, the bits it decides, and their value. With `r` before it, it recurses.
const ATTRIBUTES: [(&str, u64, u64); 18] = [
    ("ro", RDONLY, RDONLY),
    ("rw", RDONLY, 0),
    ("nosuid", NOSUID, NOSUID),
    ("suid", NOSUID, 0),
    ("nodev", NODEV, NODEV),
    ("dev", NODEV, 0),
    ("noexec", NOEXEC, NOEXEC),
    ("exec", NOEXEC, 0),
    ("nosymfollow", NOSYMFOLLOW, NOSYMFOLLOW),
    ("symfollow", NOSYMFOLLOW, 0),
    ("nodiratime", NODIRATIME, NODIRATIME),
    ("diratime", NODIRATIME, 0),
    ("noatime", ATIME, NOATIME),
    ("atime", ATIME, RELATIME),
    ("strictatime", ATIME, STRICTATIME),
    ("nostrictatime", ATIME, RELATIME),
    ("relatime", ATIME, RELATIME),
    ("norelatime", ATIME, RELATIME),
];

const SHARING: [(&str, Sharing); 4] = [
    ("private", Sharing::Private),
    ("slave", Sharing::Slave),
    ("shared", Sharing::Shared),
    ("unbindable", Sharing::Unbindable),
];

/// Options of mount(8) that ask for what happens anyway, or only steer the kernel's log.
const WITHOUT_EFFECT: [&str; 5] = ["defaults", "silent", "loud", "iversion", "noiversion"];

/// Options that the kernel reads for every file system.
const OF_ANY_FILE_SYSTEM: [&str; 7] =
    ["async", "sync", "dirsync", "lazytime", "nolazytime", "mand", "nomand"];

impl MountOptions {
    pub fn parse(options: &[Text]) -> Result<Self> {
        let mut parsed = Self::default();
        for option in options.iter().map(|option| &**option).filter(|option| !option.is_empty()) {
            match option {
                "bind" => parsed.bind = parsed.bind.or(Some(Depth::Top)),
                "rbind" => parsed.bind = Some(Depth::Recursive),
                "idmap" => parsed.id_map = Some(Depth::Top),
                "ridmap" => parsed.id_map = Some(Depth::Recursive),
                "tmpcopyup" => parsed.copy_up = true,
                "remount" => parsed.remount = true,
                _ if WITHOUT_EFFECT.contains(&option) => {}
                _ => parsed.add(option)?,
            }
        }
        Ok(parsed)
    }

    fn add(&mut self, option: &str) -> Result<()> {
        let attribute = |name| ATTRIBUTES.iter().find(|(known, ..)| *known == name);
        if let Some(&(_, bits, value)) = attribute(option) {
            self.attributes.decide(bits, value);
        } else if let Some(&(_, bits, value)) = option.strip_prefix('r').and_then(attribute) {
            self.recursive_attributes.decide(bits, value);
        } else if let Some(propagation) = Propagation::named(option) {
            self.propagation.push(propagation);
        } else {
            let hides_flag = option.split(',').any(|part| attribute(part).is_some());
            ensure!(!hides_flag, "{option:?}: give each option as an item of its own");
            self.data.push(option.to_owned());
        }
        Ok(())
    }

    /// Every option that runbw knows by name, for `features`.
    pub fn names() -> Vec<String> {
        let paired = ATTRIBUTES.map(|(name, ..)| name).into_iter().chain(SHARING.map(|(n, _)| n));
        let paired = paired.chain(["bind", "idmap"]).flat_map(|n| [n.to_owned(), format!("r{n}")]);
        let single =
            WITHOUT_EFFECT.iter().chain(&OF_ANY_FILE_SYSTEM).chain(&["tmpcopyup", "remount"]);
        let mut names: Vec<_> = paired.chain(single.map(|&name| name.to_owned())).collect();
        names.sort();
        names
    }
}

impl Attributes {
    fn decide(&mut self, bits: u64, value: u64) {
        self.set = self.set & !bits | value;
        // The kernel clears before it sets, and wants the access-time field cleared whole.
        self.clear = self.clear & !bits | if bits == ATIME { bits } else { bits & !value };
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn read_only(self) -> bool {
        self.set & RDONLY != 0
    }

    pub fn writable(self) -> Self {
        Self { set: self.set & !RDONLY, ..self }
    }

    /// As mount(8) remounts: restrictions that are not named are lifted.
    pub fn and_no_others(self) -> Self {
        let unnamed = (RDONLY | NOSUID | NODEV | NOEXEC) & !self.set;
        Self { clear: self.clear | unnamed, ..self }
    }

    pub fn change(self) -> Change<'static> {
        Change { set: self.set, clear: self.clear, ..Change::default() }
    }
}

impl Propagation {
    pub fn named(name: &str) -> Option<Self> {
        let (name, depth) = match name.strip_prefix('r') {
            Some(name) => (name, Depth::Recursive),
            None => (name, Depth::Top),
        };
        let &(_, sharing) = SHARING.iter().find(|(known, _)| *known == name)?;
        Some(Self { sharing, depth })
    }
}

impl Sharing {
    pub fn change(self) -> Change<'static> {
        Change { propagation: self as u64, ..Change::default() }
    }
}
