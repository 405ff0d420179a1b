//! `create`: from a bundle to a process that waits at its gate.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use oci_spec::runtime::ContainerState;

use super::claim::{Claim, Watcher};
use super::handover::Mode;
use super::launch::{Init, Launch, Launched};
use super::order::{Options, Order};
use super::prepare::Preparation;
use super::{Runtime, delete, notify};
use crate::bwrap::Bwrap;
use crate::bwrap::command::Sandbox;
use crate::bwrap::scaffold::Scaffold;
use crate::config::namespaces::Kind;
use crate::config::{Bundle, Config};
use crate::host::channel::Fds;
use crate::host::netlink::Netlink;
use crate::init::protocol::{Report, Task};
use crate::plan::Plan;
use crate::process::userns;
use crate::state::{
    AttachedRoot, Container, ContainerId, Directory, Identity, Record, Template, gate,
};
use crate::{hooks, log, sys};

pub fn create(
    runtime: &Runtime,
    id: &ContainerId,
    bundle: Bundle,
    options: &Options,
) -> Result<()> {
    let made = fulfil(&Order::new(runtime, id, options, Mode::Detached), bundle)?;
    made.launched.process.release();
    Ok(())
}

pub(super) struct Made {
    /// Locked.
    pub container: Container,
    pub launched: Launched,
    pub watcher: Option<Watcher>,
}

/// After a failure, nothing of the container is left.
pub(super) fn fulfil(order: &Order, bundle: Bundle) -> Result<Made> {
    let mut claim = Claim::default();
    if !order.options.orphan_options.is_empty() {
        // The caller has made files already, which are the watcher's to remove.
        claim.dir(order)?;
    }
    match make(order, bundle, &mut claim) {
        Ok((record, launched)) => {
            let container = Container { dir: claim.take_dir(order)?, record };
            Ok(Made { container, launched, watcher: claim.watcher })
        }
        Err(error) => match claim.dir {
            Some(dir) => Err(delete::undo(order.runtime, dir, error)),
            None => Err(error),
        },
    }
}

/// Each process that this starts is killed if it returns early. All else is recorded first.
fn make(order: &Order, mut bundle: Bundle, claim: &mut Claim) -> Result<(Record, Launched)> {
    let (mut plan, scaffold) = plan(order, &mut bundle, claim)?;
    let user_namespace = make_user_namespace(order, &mut plan)?;
    let user_namespace = user_namespace.as_ref().map(AsFd::as_fd);
    // bwrap takes longest, so it starts first.
    let bwrap = start_bwrap(order, &plan, &scaffold, user_namespace)?;
    let init = start_init(order, &plan, &bwrap, user_namespace)?;

    // Meanwhile, bwrap builds the scaffold and init makes the namespaces.
    let dir = claim.dir(order)?;
    let prepare = Preparation::new(order, &bundle.config, &plan)?;
    let mut record = prepare.record(user_namespace)?;
    dir.save_record(&record)?;
    let template = prepare.template(&record)?;
    init.permit(prepare.make_cgroup(&record, init.pid())?, template.filter.as_ref())?;
    let creation = prepare.creation(&record, &template, scaffold)?;
    init.channel.send(&creation, &[gate::build(dir)?.as_fd()])?;

    let (mut born, network) = init.await_birth()?;
    // Meanwhile, the process assembles its root.
    record.first_process = Identity::of(&born.pidfd)?;
    dir.save_record(&record)?;
    set_up_network(&bundle.config, &plan, network)?;
    let bwrap = bwrap.pass_on(&creation.amendments, plan.namespaces.inner_user(), &init.channel)?;
    init.proceed()?;

    dir.save_template(&record, &template)?;
    bwrap.finish()?;
    let starts_at_once = starts_at_once(order, &plan, &template);
    if starts_at_once {
        // From here on, a signal may be meant for the program.
        sys::signal::block_all();
        gate::leave_open(dir)?;
    }
    let listener = template.listener_with(&record, ContainerState::Creating);
    init.await_ready(&mut born, &order.options.handover, listener, |report| {
        answer(report, &bundle.config, dir, &mut record)
    })?;
    log::debug(format_args!("container {} is created, with pid {}", order.id, born.pidfd.pid));
    if !starts_at_once {
        order.options.handover.process(&born.pidfd, "standard")?;
        gate::publish(dir)?;
    }
    Ok((record, init.leave(born)))
}

fn plan(order: &Order, bundle: &mut Bundle, claim: &mut Claim) -> Result<(Plan, Scaffold)> {
    let Order { runtime, id, options, mode, .. } = order;
    options.handover.fit_terminal(&mut bundle.config.process, *mode)?;
    if options.notify_socket.is_some() {
        notify::prepare(claim.dir(order)?, &mut bundle.config)?;
    }
    let (mut plan, scaffold) = Plan::new(bundle, &runtime.caller)?;
    if !options.no_new_keyring {
        plan.confinement.keyring = Some(format!("_ses.{id}").try_into()?);
    }
    let env = &mut plan.process.env;
    env.extend(options.activation.iter().flat_map(|sockets| sockets.variables.clone()));
    env.settle()?;
    Ok((plan, scaffold))
}

/// Returns it if bwrap and init must start inside it, to have any privileges at all.
fn make_user_namespace(order: &Order, plan: &mut Plan) -> Result<Option<OwnedFd>> {
    let all = &mut plan.namespaces;
    if let Some(maps) = all.id_maps.as_ref().filter(|_| all.is_new(Kind::User)) {
        all.add_joined(Kind::User, userns::create(maps)?);
    }
    Ok(if order.runtime.caller.is_privileged() { None } else { all.take_user_fd() })
}

fn start_bwrap(
    order: &Order,
    plan: &Plan,
    scaffold: &Scaffold,
    user_namespace: Option<BorrowedFd>,
) -> Result<Bwrap> {
    let (caller, id_maps) = (&order.runtime.caller, plan.namespaces.id_maps.as_ref());
    let sandbox = Sandbox { scaffold, caller, id_maps };
    Bwrap::spawn(&sandbox, &plan.process.env, user_namespace, order.options.no_pivot)
}

fn start_init(
    order: &Order,
    plan: &Plan,
    bwrap: &Bwrap,
    user_namespace: Option<BorrowedFd>,
) -> Result<Init> {
    let Order { options, mode, .. } = order;
    let activated = options.activation.as_ref().map_or(0, |sockets| sockets.count);
    let init = Init::spawn(&Launch {
        task: Task::Create,
        new_network: plan.namespaces.makes_network_early(),
        user_namespace,
        preserved_fds: u32::from(activated) + u32::from(options.handover.preserve_fds),
        terminal: plan.process.terminal,
        mode: *mode,
    })?;
    let joined = plan.namespaces.joined_fds.iter().map(AsFd::as_fd);
    let courier = (!plan.namespaces.has_inner_user()).then(|| bwrap.courier.as_fd());
    let fds: Vec<_> = courier.into_iter().chain(joined).collect();
    init.channel.send(plan, &fds)?;
    Ok(init)
}

fn set_up_network(config: &Config, plan: &Plan, mut fds: Fds) -> Result<()> {
    let is_new = plan.namespaces.is_new(Kind::Network);
    let gets_devices = !config.linux.net_devices.is_empty();
    let Some(inside) = fds.take_if(is_new || gets_devices)?.map(Netlink::from) else {
        return Ok(());
    };
    if is_new {
        inside.bring_up_loopback()?;
    }
    let Some(namespace) = fds.take_if(gets_devices)? else { return Ok(()) };
    let host = Netlink::open()?;
    config.linux.net_devices.iter().try_for_each(|(name, device)| {
        let new_name = if device.name.0.is_empty() { name } else { &device.name };
        host.move_link(&name.0, &new_name.0, &inside, namespace.as_fd())
            .with_context(|| format!("linux.netDevices: move {:?}", name.0))
    })
}

/// Whether this is a `run` with nothing to do between the set-up and the program.
fn starts_at_once(order: &Order, plan: &Plan, template: &Template) -> bool {
    order.mode == Mode::Foreground
        && !order.options.handover.wants_process()
        && order.options.notify_socket.is_none()
        && !plan.process.terminal
        && !plan.hooks.any_before_start()
        && template.listener.is_none()
}

/// Does what the process has stopped to wait for.
fn answer(report: Report, config: &Config, dir: &Directory, record: &mut Record) -> Result<()> {
    match report {
        Report::Mounted => {
            let state = record.oci_state(ContainerState::Created);
            hooks::run("prestart", &config.hooks.prestart, &state, None)?;
            hooks::run("createRuntime", &config.hooks.create_runtime, &state, None)
        }
        Report::Attaching { mount_id } => {
            let namespace = mount_namespace_path(config)?;
            record.attached_root = Some(AttachedRoot { mount_id, namespace });
            dir.save_record(record)
        }
        _ => bail!(Report::OUT_OF_TURN),
    }
}

fn mount_namespace_path(config: &Config) -> Result<Option<PathBuf>> {
    let given = config.linux.namespaces.iter().find(|namespace| namespace.kind == Kind::Mount);
    Ok(given.map(|given| std::path::absolute(Path::new(&*given.path))).transpose()?)
}
