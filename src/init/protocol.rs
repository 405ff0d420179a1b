//! What the runtime and `runbw init` say to each other.
//!
//! ```text
//! runtime                      init                    the container's process
//!    ── Plan, or Visit ────────▶ namespaces
//!    ── Permit ────────────────▶ is reborn as ──────────▶
//!    ── Creation ────────────────────────────────────────▶  with the gate
//!    ◀───────────────────────────────────────── Born ─────  its pid rides on the message
//!    ◀────────────────────────────────────── Discard ─────  if it left a namespace of its own
//!    ── Proceed ─────────────────────────────────────────▶  its pid is stored, its network up
//!    ◀──────────────────────────── Mounted, Attaching ────  if the config calls for it
//!    ── Proceed ─────────────────────────────────────────▶
//!    ◀──────────────────────────── Terminal, Listener ────  if there is one
//!    ◀──────────────────────────────────────── Ready ─────  waits at the gate, or execs
//! ```
//!
//! `exec` has no `Creation` and no `Proceed`.
//! `Failed` may come at any point. When the runtime's end closes early, the other side exits.

use oci_spec::runtime::State;
use serde::{Deserialize, Serialize};

use crate::bwrap::amend::Amendments;
use crate::cgroup::View;
use crate::config::process::Process;
use crate::plan::Confinement;
use crate::plan::namespaces::Namespaces;
use crate::seccomp::Filter;
use crate::state::Tag;

/// An argument of `runbw init`, which says what the first message is.
#[derive(Clone, Copy)]
pub enum Task {
    /// A `Plan`, with the courier's channel if init can use it, and the namespaces to join.
    Create,
    /// A `Visit`, with the container's root if it is `chrooted`, and the namespaces to join.
    Exec,
}

impl Task {
    pub fn word(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Exec => "exec",
        }
    }
}

/// A process to add to a running container. Its environment follows as a message of its own.
#[derive(Serialize, Deserialize)]
pub struct Visit {
    pub namespaces: Namespaces,
    pub chrooted: bool,
    pub process: Process,
    pub confinement: Confinement,
}

/// What the runtime prepared while init made the namespaces. Comes with the descriptors of the
/// v2 cgroup, if `unified` is set, and of the v1 `tasks` files.
#[derive(Serialize, Deserialize)]
pub struct Permit {
    pub unified: bool,
    pub filter: Option<Filter>,
    pub bare_newlines: bool,
    /// Whether to die with the runtime.
    pub foreground: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Creation {
    pub amendments: Amendments,
    pub cgroup_view: Option<View>,
    pub tags: Vec<Tag>,
    pub hook_state: Option<State>,
    pub listen_fds: bool,
    pub gets_net_devices: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Proceed;

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// With a netlink socket if there is a network to set up, and its namespace if it gets devices.
    Born,
    Mounted,
    /// About to attach the root in a mount namespace that outlives the container.
    Attaching {
        mount_id: u64,
    },
    /// With the master's descriptor.
    Terminal,
    /// With seccomp's notification descriptor.
    Listener,
    Ready,
    /// With the mount namespace that init has left. Whoever closes it last waits for RCU.
    Discard,
    Failed(String),
}

impl Report {
    pub const OUT_OF_TURN: &str = "runbw init broke the protocol";
}
