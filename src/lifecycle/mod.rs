//! The verbs, one to a file, and what they share.

mod create;
mod delete;
mod design;
mod events;
mod exec;
mod handover;
mod kill;
mod launch;
mod notify;
mod pause;
mod run;
mod start;
mod unmount;

use std::ffi::OsString;

pub use self::create::create;
pub use self::delete::delete;
pub use self::events::{events, stats};
pub use self::exec::{Visitor, exec};
pub use self::handover::Handover;
pub use self::kill::kill;
pub use self::pause::{pause, resume, update};
pub use self::run::{clean_up_orphan, run, run_detached};
pub use self::start::start;
use crate::cgroup::Driver;
use crate::config::env::EnvVar;
use crate::foreground::Interrupt;
use crate::host::caller::Caller;
use crate::state::Store;

/// What every verb works with.
pub struct Runtime {
    pub caller: Caller,
    pub store: Store,
    pub cgroup_driver: Driver,
}

/// What `create` and `run` take besides the bundle.
#[derive(Default)]
pub struct Options {
    pub handover: Handover,
    pub no_pivot: bool,
    pub no_new_keyring: bool,
    /// `LISTEN_FDS` and its kin, if systemd meant them for this process.
    pub activation: Option<Activation>,
    /// `NOTIFY_SOCKET`.
    pub notify_socket: Option<OsString>,
    /// Leave the stopped container for `delete`.
    pub keep: bool,
    /// For `runbw orphan`, which cleans up if `run` is killed.
    pub orphan_options: &'static [&'static str],
    pub interrupted: Option<Interrupt>,
}

/// Sockets from systemd, which come before any other descriptor that is passed on.
pub struct Activation {
    pub count: u16,
    pub variables: Vec<EnvVar>,
}
