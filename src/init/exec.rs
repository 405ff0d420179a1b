//! From the caller's namespaces to a further process in a running container.

use std::convert::Infallible;

use anyhow::{Context, Result};
use rustix::process::{chroot, fchdir};

use super::protocol::{Report, Task, Visit};
use super::{ToRuntime, devices, finish, hide_from_container};
use crate::config::env::Env;
use crate::host::channel::Fds;
use crate::host::procfs::Procfs;
use crate::process::credentials::Ids;
use crate::process::root::Root;
use crate::process::{attributes, limits, namespaces};

pub fn run(runtime: &ToRuntime, mut visit: Visit, mut fds: Fds) -> Result<Infallible> {
    let root = fds.take_if(visit.chrooted)?;
    visit.namespaces.joined_fds = fds.rest().collect();
    let env = runtime.0.receive_bytes()?.context("the runtime is gone")?.message;
    visit.process.env = Env::from_block(&env)?;
    let affinity = visit.process.exec_cpu_affinity.take().unwrap_or_default();
    let procfs = Procfs::open()?;

    limits::raise(&visit.process, &procfs)?;
    attributes::set_affinity(&affinity.initial)?;
    attributes::request_labels(&visit.process, &procfs)?;
    hide_from_container()?;
    let cgroup_namespace = namespaces::join_all(&visit.namespaces, None)?;
    if let Some(root) = root {
        fchdir(root).and_then(|()| chroot(".")).context("enter the container's root")?;
    }
    let ids = Ids::of_self(&procfs)?;
    ids.check(&visit.process.user)?;
    // The container can see the next process, so that must be born with no way out.
    drop((procfs, std::mem::take(&mut visit.namespaces.joined_fds)));
    let permit = runtime.be_reborn(&visit.namespaces, cgroup_namespace)?;
    runtime.report(&Report::Born)?;

    if affinity.initial.0.is_empty() {
        attributes::shed_callers_affinity();
    }
    attributes::set_affinity(&affinity.r#final)?;
    ids.become_set_up_user()?;
    let root = Root::current()?;
    finish::open_terminal(runtime, &root, &visit.process, &permit)?;
    devices::replace_null_streams(&root, "/dev/null".as_ref())?;
    let confined =
        finish::confine(runtime, Task::Exec, visit.process, &visit.confinement, &ids, &permit)?;
    runtime.report(&Report::Ready)?;
    Err(confined.exec())
}
