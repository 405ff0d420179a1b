//! bwrap's command line. No variable's name or value is on it: those come on fd 4.

use std::ffi::{OsStr, OsString};
use std::os::fd::RawFd;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::fs::{Access, access};

use super::scaffold::{self, Scaffold};
use crate::config::ids::{IdMaps, maps_host_id, set_up_id};
use crate::host::caller::Caller;
use crate::host::programs::find_program;

pub const USER_NAMESPACE_FD: RawFd = 3;
pub const ENV_FD: RawFd = 4;
pub const COURIER_FD: RawFd = 5;

pub const INSTALL: &str = "install bubblewrap 0.8 or later (apt install bubblewrap)";

pub fn find() -> Result<PathBuf> {
    if let Some(path) = std::env::var_os("RUNBW_BWRAP").filter(|path| !path.is_empty()) {
        access(&path, Access::EXEC_OK)
            .with_context(|| format!("RUNBW_BWRAP must name bwrap; {INSTALL}: {path:?}"))?;
        return Ok(std::path::absolute(path)?);
    }
    find_program("bwrap").with_context(|| format!("bwrap was not found: {INSTALL}"))
}

/// What bwrap is to build, and for whom.
pub struct Sandbox<'a> {
    pub scaffold: &'a Scaffold,
    pub caller: &'a Caller,
    pub id_maps: Option<&'a IdMaps>,
}

pub fn arguments(Sandbox { scaffold, caller, id_maps }: &Sandbox) -> Vec<OsString> {
    let mut arguments = Vec::new();
    let mut add = |more: &[&dyn AsRef<OsStr>]| arguments.extend(more.iter().map(OsString::from));
    if !caller.is_privileged() {
        add(&[&"--userns", &USER_NAMESPACE_FD.to_string()]);
        // A caller that is not mapped could create no file in the scaffold.
        if let Some(maps) = id_maps.filter(|maps| !maps_host_id(&maps.uid, caller.uid)) {
            add(&[&"--uid", &set_up_id(&maps.uid).to_string()]);
        }
        if let Some(maps) = id_maps.filter(|maps| !maps_host_id(&maps.gid, caller.gid)) {
            add(&[&"--gid", &set_up_id(&maps.gid).to_string()]);
        }
    }
    for bind in &scaffold.binds {
        // Unlike --bind, this leaves `nodev` as the host has it.
        add(&[&"--dev-bind", &bind.source, &bind.target]);
    }
    add(&[&"--perms", &"0555", &"--file", &COURIER_FD.to_string(), &scaffold::COURIER]);
    add(&[&"--dir", &scaffold::SPARE, &"--chdir", &"/"]);
    add(&[&"--clearenv", &"--args", &ENV_FD.to_string(), &"--", &scaffold::COURIER]);
    arguments
}
