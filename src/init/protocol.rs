//! What the runtime and `runbw init` say to each other.
//!
//! ```text
//! runtime                      init                    the container's process
//!    ── Task ──────────────────▶ namespaces
//!    ── Permit ────────────────▶ forks ─────────────────▶
//!    ◀───────────────────────────────────────── Born ─────  its pid rides on the message
//!    ── Proceed ─────────────────────────────────────────▶  its pid is in the state
//!    ◀──────────────────────────────────────  Mounted ────  only if hooks come before the pivot
//!    ── Proceed ─────────────────────────────────────────▶
//!    ◀──────────────────────────── Terminal, Listener ────  if there is one
//!    ◀──────────────────────────────────────── Ready ─────  waits at the gate, or execs
//! ```
//!
//! `Failed` may come at any point. When the runtime's end closes early, the other side exits.

use oci_spec::runtime::State;
use serde::{Deserialize, Serialize};

use crate::bwrap::amend::Amendments;
use crate::cgroup::View;
use crate::config::process::Process;
use crate::plan::namespaces::Namespaces;
use crate::plan::{Confinement, Plan};
use crate::seccomp::Filter;

/// Comes with the descriptors of the namespaces to join. Before them come the courier's channel,
/// for `Create`, or the container's root, if that is not the root of its mount namespace.
#[derive(Serialize, Deserialize)]
pub enum Task<Create = Box<Plan>, Exec = Box<Visit>> {
    Create(Create),
    Exec(Exec),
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
/// gate, if `creation` is set, of the v2 cgroup, if `unified` is, and of the v1 `tasks` files.
#[derive(Serialize, Deserialize)]
pub struct Permit {
    pub unified: bool,
    pub filter: Option<Filter>,
    pub bare_newlines: bool,
    /// Whether to die with the runtime.
    pub foreground: bool,
    pub creation: Option<Creation>,
}

#[derive(Serialize, Deserialize)]
pub struct Creation {
    /// `None` if the runtime makes them, and then delivers the scaffold in the courier's place.
    pub amendments: Option<Amendments>,
    pub cgroup_view: Option<View>,
    /// The names of the mounts that mark the container's processes.
    pub marks: Vec<String>,
    pub hook_state: Option<State>,
    pub listen_fds: bool,
    pub wants_netlink: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Proceed;

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// With a netlink socket and the network namespace, if they are wanted.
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
    Failed(String),
}
