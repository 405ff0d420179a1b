//! From the caller's namespaces to a container that waits at its gate.

use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use oci_spec::runtime::State;
use rustix::fs::OFlags;
use rustix::process::getpid;

use super::finish::{self, Confined};
use super::protocol::{Creation, Report, Task};
use super::rootfs::Rootfs;
use super::sources::Sources;
use super::{ToRuntime, filesystems, hide_from_container, pivot};
use crate::bwrap::amend::Amendments;
use crate::bwrap::courier::Delivery;
use crate::config::env::Env;
use crate::config::namespaces::Kind;
use crate::host::channel::{Channel, Fds, Received};
use crate::host::netlink::Netlink;
use crate::host::procfs::Procfs;
use crate::members::tag;
use crate::plan::Plan;
use crate::process::credentials::Ids;
use crate::process::{attributes, limits, namespaces};
use crate::state::gate::Waiting;
use crate::{bwrap, hooks, log, sys};

pub fn run(runtime: &ToRuntime, mut plan: Plan, mut fds: Fds) -> Result<Infallible> {
    let courier = fds.take_if(!plan.namespaces.has_inner_user())?.map(Channel::from);
    plan.namespaces.joined_fds = fds.rest().collect();
    let procfs = Procfs::open()?;

    // Meanwhile, bwrap builds the scaffold and the runtime makes the cgroup.
    limits::raise(&plan.process, &procfs)?;
    let mut sources = Sources::clone_from_host(&plan)?;
    let final_mount_namespace = pivot::final_namespace(&plan.namespaces, &procfs)?;
    let cgroup_namespace = enter_namespaces(&plan, &procfs)?;
    sources.mount_disks(&plan)?;
    let permit = runtime.be_reborn(&plan.namespaces, cgroup_namespace)?;
    let Received { message: creation, mut fds, .. } = runtime.receive::<Creation>()?;
    let gate = Waiting::from(fds.take_one()?);
    report_birth(runtime, &plan, &creation, &procfs)?;

    attributes::shed_callers_affinity();
    let ids = if plan.real_root { Ids::of_real_root() } else { Ids::of_self(&procfs)? };
    ids.check(&plan.process.user)?;
    ids.become_set_up_user()?;
    // These two take their owner and their root from the process that makes them.
    namespaces::make_new(&plan.namespaces, &[Kind::Ipc, Kind::Cgroup])?;
    set_names(&plan)?;
    sources.make_file_systems(&plan, &ids, creation.cgroup_view.as_ref())?;

    let delivered = enter_scaffold(runtime, courier, &plan, &creation.amendments, &ids, &procfs)?;
    plan.process.env = complete_environment(&delivered, &creation)?;
    // In a mount namespace that others share, a mark would be on them too.
    let marks = if plan.namespaces.is_new(Kind::Mount) { &creation.tags[..] } else { &[] };
    let rootfs = Rootfs::assemble(&plan.root, sources, marks)?;
    runtime.await_proceed()?;
    run_creation_hooks(runtime, &plan, &creation, &rootfs)?;
    write_sysctls(&plan, &procfs)?;
    attributes::request_labels(&plan.process, &procfs)?;
    let terminal = finish::open_terminal(runtime, rootfs.root(), &plan.process, &permit)?;
    let root = rootfs.seal(&plan.process.cwd, terminal)?;
    pivot::enter(runtime, root, &plan.root, final_mount_namespace)?;

    // No descriptor that leads out may be open once the image's paths are followed.
    drop((procfs, plan.namespaces));
    let confined =
        finish::confine(runtime, Task::Create, plan.process, &plan.confinement, &ids, &permit)?;
    runtime.report(&Report::Ready)?;
    start(gate, &confined, &plan.hooks.start_container, creation.hook_state.as_ref())
}

/// Returns a cgroup namespace that is still to join.
fn enter_namespaces(plan: &Plan, procfs: &Procfs) -> Result<Option<OwnedFd>> {
    let all = &plan.namespaces;
    let time_offsets = namespaces::open_time_offsets(all, procfs)?;
    hide_from_container()?;
    let cgroup_namespace = namespaces::join_all(all, Some(Kind::Mount))?;
    if filesystems::need_mount_namespace(plan) {
        filesystems::make_mount_namespace()?;
    }
    if !all.makes_network_early() {
        namespaces::make_new(all, &[Kind::Network])?;
    }
    namespaces::make_new(all, &[Kind::Uts, Kind::Pid, Kind::Time])?;
    time_offsets.map_or(Ok(()), |file| namespaces::write_time_offsets(all, file))?;
    Ok(cgroup_namespace)
}

fn report_birth(
    runtime: &ToRuntime,
    plan: &Plan,
    creation: &Creation,
    procfs: &Procfs,
) -> Result<()> {
    let has_work = plan.namespaces.is_new(Kind::Network) || creation.gets_net_devices;
    let socket = has_work.then(Netlink::open).transpose()?;
    let namespace = || procfs.file("self/ns/net", OFlags::RDONLY);
    let namespace = creation.gets_net_devices.then(namespace).transpose()?;
    let fds = socket.iter().map(AsFd::as_fd).chain(namespace.iter().map(AsFd::as_fd));
    runtime.report_with(&Report::Born, &fds.collect::<Vec<_>>())
}

fn set_names(plan: &Plan) -> Result<()> {
    if !plan.hostname.is_empty() {
        rustix::system::sethostname(plan.hostname.as_bytes()).context("hostname")?;
    }
    if !plan.domainname.is_empty() {
        rustix::system::setdomainname(plan.domainname.as_bytes()).context("domainname")?;
    }
    Ok(())
}

/// Returns the environment as bwrap set it. With no `courier`, the runtime passes the scaffold on,
/// and has amended it.
fn enter_scaffold(
    runtime: &ToRuntime,
    courier: Option<Channel>,
    plan: &Plan,
    amendments: &Amendments,
    ids: &Ids,
    procfs: &Procfs,
) -> Result<Vec<u8>> {
    let is_the_hosts = plan.real_root && !filesystems::need_mount_namespace(plan);
    let left = (!is_the_hosts).then(|| procfs.file("self/ns/mnt", OFlags::RDONLY)).transpose()?;
    let Delivery { mount_namespace, root, environment } =
        Delivery::receive(courier.as_ref().unwrap_or(&runtime.0))?;
    pivot::enter_scaffold(mount_namespace, root)?;
    left.map_or(Ok(()), |left| runtime.report_with(&Report::Discard, &[left.as_fd()]))?;
    match courier {
        None => {}
        Some(_) if amendments.shortcuts.is_empty() => amendments.apply()?,
        Some(_) => ids.as_caller(|| amendments.apply())?,
    }
    Ok(environment)
}

fn complete_environment(delivered: &[u8], creation: &Creation) -> Result<Env> {
    let mut env = bwrap::env::restore(delivered)?;
    tag::add_to(&mut env, &creation.tags)?;
    if creation.listen_fds {
        env.set("LISTEN_PID", getpid().as_raw_pid().to_string())?;
    }
    Ok(env)
}

fn run_creation_hooks(
    runtime: &ToRuntime,
    plan: &Plan,
    creation: &Creation,
    rootfs: &Rootfs,
) -> Result<()> {
    let Some(state) = creation.hook_state.as_ref().filter(|_| plan.hooks.any_before_pivot()) else {
        return Ok(());
    };
    pivot::show_host()?;
    rustix::process::fchdir(rootfs.root())?;
    runtime.report(&Report::Mounted)?;
    runtime.await_proceed()?;
    hooks::run("createContainer", &plan.hooks.create_container, &with_own_pid(state), None)
}

/// After the hooks, which may add the network devices that these name.
fn write_sysctls(plan: &Plan, procfs: &Procfs) -> Result<()> {
    plan.sysctl.iter().try_for_each(|(sysctl, value)| {
        let path = format!("sys/{}", sysctl.path);
        let written = match procfs.write(&path, value) {
            // Inside another container, the host's /proc/sys is read-only.
            Err(error) if error.kind() == std::io::ErrorKind::ReadOnlyFilesystem => {
                filesystems::private_proc().and_then(|own| Ok(own.write(&path, value)?))
            }
            written => written.map_err(Into::into),
        };
        written.with_context(|| format!("linux.sysctl: set {:?}", sysctl.name))
    })
}

fn start(
    gate: Waiting,
    confined: &Confined,
    start_hooks: &[crate::config::hooks::Hook],
    state: Option<&State>,
) -> Result<Infallible> {
    gate.wait()?;
    if let Some(state) = state.filter(|_| !start_hooks.is_empty())
        && let Err(error) =
            hooks::run("startContainer", start_hooks, &with_own_pid(state), Some(&confined.env))
    {
        gate.refuse(&log::describe(&error));
        sys::process::exit(1);
    }
    // From here on the container has started, so this is its output and its exit code.
    log::error(&confined.exec());
    sys::process::exit(255)
}

/// A hook in the container's namespaces is told the pid that it can see.
fn with_own_pid(state: &State) -> State {
    let mut state = state.clone();
    state.set_pid(Some(getpid().as_raw_pid()));
    state
}
