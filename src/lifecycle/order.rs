//! What the caller of `create` or `run` asks for, besides the bundle.

use std::ffi::OsString;
use std::time::SystemTime;

use super::Runtime;
use super::handover::{Handover, Mode};
use crate::config::env::EnvVar;
use crate::foreground::Interrupt;
use crate::state::ContainerId;

pub struct Order<'a> {
    pub runtime: &'a Runtime,
    pub id: &'a ContainerId,
    pub options: &'a Options,
    pub mode: Mode,
    /// The time, which tells this container from another with the same id.
    pub created: String,
}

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

impl<'a> Order<'a> {
    pub fn new(
        runtime: &'a Runtime,
        id: &'a ContainerId,
        options: &'a Options,
        mode: Mode,
    ) -> Self {
        let created = humantime::format_rfc3339_nanos(SystemTime::now()).to_string();
        Self { runtime, id, options, mode, created }
    }
}
