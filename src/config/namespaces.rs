//! `linux.namespaces` and `linux.timeOffsets`. A namespace gives its processes their own copy of
//! one thing that is otherwise the whole machine's.

use nix::sched::CloneFlags;
use serde::{Deserialize, Serialize};

use super::text::Text;

#[derive(Deserialize)]
pub struct Namespace {
    #[serde(rename = "type")]
    pub kind: Kind,
    /// Empty for a new namespace.
    #[serde(default)]
    pub path: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Which cgroup looks like the top one.
    Cgroup,
    /// Shared memory, semaphores and message queues.
    Ipc,
    /// The tree of mounts.
    Mount,
    /// Network devices, addresses and ports.
    Network,
    /// Process ids. When the first process ends, so do all the others.
    Pid,
    /// The clocks that count from boot.
    Time,
    /// User and group ids, and capabilities over the namespaces that are made inside it.
    User,
    /// The host name and the domain name.
    Uts,
}

impl Kind {
    pub const ALL: [Self; 8] = {
        use Kind::*;
        [Cgroup, Ipc, Mount, Network, Pid, Time, User, Uts]
    };

    /// Its name under `/proc/PID/ns`.
    pub fn file_name(self) -> &'static str {
        self.in_kernel().0
    }

    pub fn flag(self) -> CloneFlags {
        CloneFlags::from_bits_retain(self.in_kernel().1)
    }

    fn in_kernel(self) -> (&'static str, i32) {
        match self {
            Self::Cgroup => ("cgroup", libc::CLONE_NEWCGROUP),
            Self::Ipc => ("ipc", libc::CLONE_NEWIPC),
            Self::Mount => ("mnt", libc::CLONE_NEWNS),
            Self::Network => ("net", libc::CLONE_NEWNET),
            Self::Pid => ("pid", libc::CLONE_NEWPID),
            Self::Time => ("time", libc::CLONE_NEWTIME),
            Self::User => ("user", libc::CLONE_NEWUSER),
            Self::Uts => ("uts", libc::CLONE_NEWUTS),
        }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Clock {
    Monotonic = libc::CLOCK_MONOTONIC as isize,
    Boottime = libc::CLOCK_BOOTTIME as isize,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TimeOffset {
    pub secs: i64,
    pub nanosecs: u32,
}
