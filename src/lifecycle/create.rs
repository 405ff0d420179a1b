//! `create`: from a bundle to a process that waits at its gate.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use oci_spec::runtime::ContainerState;

use super::design::Design;
use super::handover::{self, Mode};
use super::launch::{Init, Launch, Launched};
use super::{Options, Runtime, delete, notify};
use crate::bwrap::courier::Delivery;
use crate::bwrap::scaffold::Scaffold;
use crate::bwrap::{self, Bwrap, command};
use crate::config::namespaces::Kind;
use crate::config::{Bundle, Config};
use crate::foreground::Pipes;
use crate::host::channel::{Channel, Fds};
use crate::host::child::Child;
use crate::host::netlink::Netlink;
use crate::host::pidfd::PidFd;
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
    let (_, launched) = Order::new(runtime, id, options, Mode::Detached).fulfil(bundle)?;
    launched.process.release();
    Ok(())
}

/// A container that has been asked for.
pub(super) struct Order<'a> {
    pub runtime: &'a Runtime,
    pub id: &'a ContainerId,
    pub options: &'a Options,
    pub created: String,
    mode: Mode,
}

/// bwrap and init at work. Nothing that they have made so far would outlive them.
struct Work {
    design: Design,
    bwrap: Bwrap,
    init: Init,
    pipes: Pipes,
    scaffold: Scaffold,
    to_courier: Channel,
}

impl<'a> Order<'a> {
    pub fn new(
        runtime: &'a Runtime,
        id: &'a ContainerId,
        options: &'a Options,
        mode: Mode,
    ) -> Self {
        let created = humantime::format_rfc3339_nanos(SystemTime::now()).to_string();
        Self { runtime, id, options, created, mode }
    }

    /// The container comes locked. After a failure, nothing of it is left.
    pub fn fulfil(&self, bundle: Bundle) -> Result<(Container, Launched)> {
        let dir = self.runtime.store.claim(self.id)?;
        let (work, record) = self.begin(bundle, &dir).inspect_err(|_| _ = dir.remove())?;
        let mut container = Container { dir, record };
        match self.finish(work, &mut container) {
            Ok(launched) => Ok((container, launched)),
            Err(error) => Err(delete::undo(self.runtime, &container, error)),
        }
    }

    /// bwrap takes longest, so it starts as soon as its binds are known.
    fn begin(&self, mut bundle: Bundle, dir: &Directory) -> Result<(Work, Record)> {
        let caller = &self.runtime.caller;
        let (mut plan, scaffold) = self.plan(&mut bundle, dir)?;
        let entered = self.make_user_namespace(&mut plan)?;
        let entered = entered.as_ref().map(AsFd::as_fd);
        let (courier, to_courier) = Channel::pair()?;
        let (bwrap, env_pipe) = Bwrap::spawn(bwrap::Launch {
            arguments: command::arguments(&scaffold, caller, plan.namespaces.id_maps.as_ref()),
            courier,
            user_namespace: entered,
            no_pivot: self.options.no_pivot,
        })?;
        let (design, record) = Design::new(self, bundle.config, plan, entered)?;
        // Before init exists, whose copy of the pipe would keep bwrap waiting for its end.
        env_pipe.send(&design.plan.process.env);
        let (init, pipes) = self.start_init(&design.plan, entered, &to_courier)?;
        Ok((Work { design, bwrap, init, pipes, scaffold, to_courier }, record))
    }

    fn finish(&self, work: Work, container: &mut Container) -> Result<Launched> {
        let Work { design, bwrap, mut init, pipes, scaffold, to_courier } = work;

        // Meanwhile, bwrap builds the scaffold and init makes the namespaces.
        container.save()?;
        let template = design.template()?;
        let entrance = design.make_cgroup(container.record.cgroup.as_ref(), &init)?;
        let mut creation = design.creation(&container.record, self.options)?;
        let (amendments, mut nested) = (scaffold.amendments(&design.host_mounts), None);
        match design.plan.namespaces.joined_fd(Kind::User) {
            Some(namespace) => nested = Some((namespace, amendments)),
            None => creation.amendments = Some(amendments),
        }
        init.permit(
            entrance,
            template.filter.as_ref(),
            Some((creation, gate::build(&container.dir)?)),
        )?;

        let (mut process, network) = init.await_birth()?;
        let pidfd = PidFd::open(process.pid())?.context("the container's process is gone")?;
        container.record.first_process = Identity::of(&pidfd)?;
        container.save()?;
        move_network_devices(&design.config, network)?;
        init.proceed()?;

        // Meanwhile, the process assembles its root.
        container.dir.save_template(&container.record, &template)?;
        let passed = nested.map_or(Ok(()), |(namespace, amendments)| {
            amendments.apply_for(namespace, Delivery::receive(&to_courier)?, &init.channel)
        });
        drop(to_courier);
        bwrap.finish().and(passed)?;
        let starts_at_once = self.starts_at_once(&design.plan, &template);
        if starts_at_once {
            // From here on, a signal may be meant for the program.
            sys::signal::block_all();
            gate::leave_open(&container.dir)?;
        }
        let master = self.answer_reports(&init, &mut process, &design, container, &template)?;
        if !starts_at_once {
            self.options.handover.process(&pidfd, "standard")?;
            gate::publish(&container.dir)?;
        }
        Ok(Launched { process, pipes, master })
    }

    /// Whether this is a `run` with nothing to do between the set-up and the program.
    fn starts_at_once(&self, plan: &Plan, template: &Template) -> bool {
        self.mode == Mode::Foreground
            && !self.options.handover.wants_process()
            && self.options.notify_socket.is_none()
            && !plan.process.terminal
            && !plan.hooks.any_before_start()
            && template.listener.is_none()
    }

    fn plan(&self, bundle: &mut Bundle, dir: &Directory) -> Result<(Plan, Scaffold)> {
        self.options.handover.fit_terminal(&mut bundle.config.process, self.mode)?;
        if self.options.notify_socket.is_some() {
            notify::prepare(dir, &mut bundle.config)?;
        }
        let (mut plan, scaffold) = Plan::new(bundle, &self.runtime.caller)?;
        if !self.options.no_new_keyring {
            plan.confinement.keyring = Some(format!("_ses.{}", self.id).try_into()?);
        }
        Ok((plan, scaffold))
    }

    /// Returns it if bwrap and init must start inside it, to have any privileges at all.
    fn make_user_namespace(&self, plan: &mut Plan) -> Result<Option<OwnedFd>> {
        let all = &mut plan.namespaces;
        if let Some(maps) = all.id_maps.as_ref().filter(|_| all.is_new(Kind::User)) {
            all.add_joined(Kind::User, userns::create(maps)?);
        }
        Ok(if self.runtime.caller.is_privileged() { None } else { all.take_user_fd() })
    }

    fn start_init(
        &self,
        plan: &Plan,
        user_namespace: Option<BorrowedFd>,
        courier: &Channel,
    ) -> Result<(Init, Pipes)> {
        let activated = self.options.activation.as_ref().map_or(0, |sockets| sockets.count);
        let (init, pipes) = Init::spawn(&Launch {
            user_namespace,
            preserved_fds: u32::from(activated) + u32::from(self.options.handover.preserve_fds),
            terminal: plan.process.terminal,
            mode: self.mode,
        })?;
        let joined = plan.namespaces.joined_fds.iter().map(AsFd::as_fd);
        let fds: Vec<_> = [courier.as_fd()].into_iter().chain(joined).collect();
        init.send(&Task::<_, ()>::Create(plan), &fds)?;
        Ok((init, pipes))
    }

    /// Returns the terminal's master, if it is for runbw to drive.
    fn answer_reports(
        &self,
        init: &Init,
        process: &mut Child,
        design: &Design,
        container: &mut Container,
        template: &Template,
    ) -> Result<Option<OwnedFd>> {
        let (pid, hooks, mut master) = (process.pid(), &design.plan.hooks, None);
        init.await_ready(process, |report, mut fds| match report {
            Report::Mounted => {
                let state = container.record.oci_state(ContainerState::Created);
                hooks::run("prestart", &hooks.prestart, &state, None)?;
                hooks::run("createRuntime", &hooks.create_runtime, &state, None)?;
                init.proceed()
            }
            Report::Attaching { mount_id } => {
                let namespace = mount_namespace_path(&design.config)?;
                container.record.attached_root = Some(AttachedRoot { mount_id, namespace });
                container.save().and_then(|()| init.proceed())
            }
            Report::Terminal => {
                self.options.handover.terminal(fds.take_one()?).map(|kept| master = kept)
            }
            _ => {
                let state = container.record.oci_state(ContainerState::Creating);
                handover::listener(template.listener.as_ref(), fds.take_one()?, pid, state)
            }
        })?;
        log::debug(format_args!("container {} is created, with pid {}", self.id, pid.as_raw_pid()));
        Ok(master)
    }
}

fn move_network_devices(config: &Config, mut fds: Fds) -> Result<()> {
    if config.linux.net_devices.is_empty() {
        return Ok(());
    }
    let (host, inside, namespace) = (Netlink::open()?, fds.take_one()?.into(), fds.take_one()?);
    config.linux.net_devices.iter().try_for_each(|(name, device)| {
        let new_name = if device.name.0.is_empty() { name } else { &device.name };
        host.move_link(&name.0, &new_name.0, &inside, namespace.as_fd())
            .with_context(|| format!("linux.netDevices: move {:?}", name.0))
    })
}

fn mount_namespace_path(config: &Config) -> Result<Option<PathBuf>> {
    let given = config.linux.namespaces.iter().find(|namespace| namespace.kind == Kind::Mount);
    Ok(given.map(|given| std::path::absolute(Path::new(&*given.path))).transpose()?)
}
