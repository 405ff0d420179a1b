//! `exec`: a further process in a container, confined as the first one is.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, bail, ensure};
use oci_spec::runtime::ContainerState;

use super::Runtime;
use super::handover::{Handover, Mode};
use super::launch::{Init, Launch, Launched};
use crate::cgroup::Entrance;
use crate::config::exec::ProcessOptions;
use crate::config::namespaces::Kind;
use crate::config::process::Process;
use crate::config::text::Text;
use crate::foreground::Foreground;
use crate::host::pidfd::PidFd;
use crate::init::protocol::{Report, Task, Visit};
use crate::members::tag;
use crate::plan::{self, namespaces::Namespaces};
use crate::state::{Container, ContainerId, Lock, Status, Template};

// What to run, and where.
#[derive(clap::Args)]
pub struct Visitor {
    #[command(flatten)]
    process: ProcessOptions,
    /// Return once the process has started
    #[arg(short, long)]
    detach: bool,
    /// Run in this existing cgroup below the container's
    #[arg(long, value_name = "[CONTROLLER,...:]PATH")]
    cgroup: Vec<String>,
    /// In a paused container, wait until it is resumed
    #[arg(long)]
    ignore_paused: bool,
    #[command(flatten)]
    handover: Handover,
}

/// Returns the program's exit code, or 0 if it is detached.
pub fn exec(
    runtime: &Runtime,
    id: &ContainerId,
    visitor: &Visitor,
    command: Vec<Text>,
) -> Result<u8> {
    // So that `pause` cannot freeze the process half made, nor `delete` miss it.
    let container = runtime.store.lock(id, Lock::Shared)?;
    let first = container.first_process()?;
    let first = match (container.status_given(first.as_ref())?, first) {
        (Status::Paused, Some(first)) if visitor.ignore_paused => {
            container.dir.unlock().map(|()| first)?
        }
        (Status::Created | Status::Running, Some(first)) => first,
        (status, _) => bail!("cannot exec in a {status} container"),
    };
    let template = container.dir.template()?;
    let process = visitor.describe(&container, &template, command)?;
    let Launched { process, pipes, master } =
        visitor.enter(runtime, &container, &first, &template, process)?;
    drop(container);
    if visitor.detach {
        process.release();
        return Ok(0);
    }
    Ok(Foreground::attend(process, pipes, master, None)?.wait()?.code())
}

impl Visitor {
    fn mode(&self) -> Mode {
        if self.detach { Mode::Detached } else { Mode::Foreground }
    }

    fn describe(
        &self,
        container: &Container,
        template: &Template,
        args: Vec<Text>,
    ) -> Result<Process> {
        let mut process =
            self.process.resolve(args, &template.process, &container.record.bundle)?;
        self.handover.fit_terminal(&mut process, self.mode())?;
        tag::add_to(&mut process.env, &template.tags)?;
        process.env.settle()?;
        Ok(process)
    }

    fn enter(
        &self,
        runtime: &Runtime,
        container: &Container,
        first: &PidFd,
        template: &Template,
        mut process: Process,
    ) -> Result<Launched> {
        let (mut namespaces, root) = open_container(first, template)?;
        plan::fit_process(&mut process, &runtime.caller, namespaces.has(Kind::User))?;
        let entered_first =
            (!runtime.caller.is_privileged()).then(|| namespaces.take_user_fd()).flatten();
        let init = Init::spawn(&Launch {
            task: Task::Exec,
            new_network: false,
            user_namespace: entered_first.as_ref().map(AsFd::as_fd),
            preserved_fds: self.handover.preserve_fds.into(),
            terminal: process.terminal,
            mode: self.mode(),
        })?;
        let (chrooted, confinement) = (template.chrooted, template.confinement.clone());
        let visit = Visit { namespaces, chrooted, process, confinement };
        let fds: Vec<_> =
            root.iter().chain(&visit.namespaces.joined_fds).map(AsFd::as_fd).collect();
        let entrance = self.entrance(container, first, &init)?;
        init.channel.send(&visit, &fds)?;
        init.channel.send_bytes(&visit.process.env.to_block(), &[])?;
        init.permit(entrance, template.filter.as_ref())?;

        let (mut born, _) = init.await_birth()?;
        let listener = template.listener_with(&container.record, ContainerState::Running);
        init.await_ready(&mut born, &self.handover, listener, |_| bail!(Report::OUT_OF_TURN))?;
        init.await_exec()?;
        self.handover.process(&born.pidfd, "setns")?;
        Ok(init.leave(born))
    }

    fn entrance(
        &self,
        container: &Container,
        first: &PidFd,
        init: &Init,
    ) -> Result<Option<Entrance>> {
        if container.record.cgroup.is_none() && self.cgroup.is_empty() {
            return Ok(None);
        }
        let cgroup = container.cgroup().context("--cgroup")?;
        cgroup.admit(init.pid())?;
        cgroup.entrance_beside(first.pid, &self.cgroup).map(Some)
    }
}

/// The first process's namespaces, and its root if that is not theirs.
fn open_container(first: &PidFd, template: &Template) -> Result<(Namespaces, Option<OwnedFd>)> {
    let (dir, mut namespaces) =
        (format!("/proc/{}", first.pid.as_raw_pid()), Namespaces::default());
    let mut open = || {
        // Those two may have been the caller's at `create`, and not be this caller's.
        let wanted = |kind: &Kind| {
            matches!(kind, Kind::User | Kind::Mount) || template.namespaces.contains(kind)
        };
        for kind in Kind::ALL.into_iter().filter(wanted) {
            let path = format!("{dir}/ns/{}", kind.file_name());
            namespaces.join(kind, &path).with_context(|| format!("open {path}"))?;
        }
        anyhow::Ok(template.chrooted.then(|| File::open(format!("{dir}/root"))).transpose()?)
    };
    let root = open();
    // Checked last: until now, the pid cannot have passed to another process.
    ensure!(!first.has_exited(), "cannot exec in a stopped container");
    Ok((namespaces, root?.map(OwnedFd::from)))
}
