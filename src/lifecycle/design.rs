//! What a container is to be: its plan, its cgroup, and the way to find its processes.

use anyhow::Result;
use oci_spec::runtime::ContainerState;
use std::os::fd::BorrowedFd;

use super::Options;
use super::create::Order;
use super::launch::Init;
use crate::cgroup::{self, Cgroup, View};
use crate::config::Config;
use crate::config::ids::host_id;
use crate::config::namespaces::Kind;
use crate::host::mountinfo::MountTable;
use crate::init::protocol::Creation;
use crate::members::{tag, user_namespace};
use crate::plan::Plan;
use crate::plan::root::Origin;
use crate::seccomp;
use crate::state::{Handle, Listener, Record, Tag, Template, UserNamespace};

pub struct Design {
    pub config: Config,
    pub plan: Plan,
    pub host_mounts: MountTable,
    tags: Vec<Tag>,
}

impl Design {
    /// Completes the environment. `entered` is the user namespace, if the plan no longer holds it.
    pub fn new(
        order: &Order,
        config: Config,
        mut plan: Plan,
        entered: Option<BorrowedFd>,
    ) -> Result<(Self, Record)> {
        let (Order { runtime, id, options, .. }, host_mounts) = (order, MountTable::of_self()?);
        let cgroup = Cgroup::locate(&cgroup::Request {
            driver: runtime.cgroup_driver,
            id,
            path: Some(&config.linux.cgroups_path),
            resources: &config.linux.resources,
            annotations: &config.annotations,
            mounts: &host_mounts,
            real_root: runtime.caller.real_root,
        })?;
        let (handle, mut tags) =
            (choose_handle(&plan, cgroup.as_ref())?, tag::inherited(&host_mounts));
        if let Handle::Tag(own) = &handle {
            tags.push(own.clone());
        }
        let user_namespace = match (entered.or(plan.namespaces.joined_fd(Kind::User)), &handle) {
            (Some(_), _) if !plan.namespaces.is_new(Kind::User) => Some(UserNamespace::Joined),
            (Some(own), Handle::Tag(_)) => user_namespace::brand(own)?.map(UserNamespace::Branded),
            _ => None,
        };

        let env = &mut plan.process.env;
        env.extend(options.activation.iter().flat_map(|sockets| sockets.variables.clone()));
        tag::add_to(env, &tags)?;
        env.settle()?;

        let record = Record {
            version: Record::VERSION,
            id: (*id).clone(),
            bundle: plan.bundle.clone(),
            rootfs: plan.root.host_path.clone(),
            created: order.created.clone(),
            annotations: config.annotations.clone(),
            cgroup,
            handle,
            user_namespace,
            first_process: None,
            attached_root: None,
            poststart: config.hooks.poststart.clone(),
            poststop: config.hooks.poststop.clone(),
        };
        Ok((Self { config, plan, host_mounts, tags }, record))
    }

    pub fn creation(&self, record: &Record, options: &Options) -> Result<Creation> {
        let Design { plan, host_mounts, tags, .. } = self;
        let view = || View::of(record.cgroup.as_ref(), host_mounts);
        let shows_cgroups =
            plan.root.mounts.iter().any(|mount| matches!(mount.origin, Origin::Cgroup));
        // In a mount namespace that others share, a mark would be on them too.
        let marks = tags.iter().filter(|_| plan.namespaces.is_new(Kind::Mount));
        Ok(Creation {
            amendments: None,
            cgroup_view: shows_cgroups.then(view).transpose()?,
            marks: marks.map(|tag| tag.name().to_owned()).collect(),
            hook_state: plan
                .hooks
                .any_before_start()
                .then(|| record.oci_state(ContainerState::Created)),
            listen_fds: options.activation.is_some(),
            wants_netlink: !self.config.linux.net_devices.is_empty(),
        })
    }

    pub fn template(&self) -> Result<Template> {
        let (plan, profile) = (&self.plan, self.config.linux.seccomp.as_ref());
        let listener = profile.and_then(|profile| {
            let path = plan.bundle.join(profile.listener_path.as_ref()?);
            Some(Listener { path, metadata: profile.listener_metadata.clone() })
        });
        Ok(Template {
            namespaces: Kind::ALL.into_iter().filter(|&kind| plan.namespaces.has(kind)).collect(),
            chrooted: !plan.namespaces.is_new(Kind::Mount),
            process: plan.process.clone(),
            confinement: plan.confinement.clone(),
            filter: profile.map(seccomp::compile).transpose()?,
            listener,
            tags: self.tags.clone(),
        })
    }

    pub fn make_cgroup(
        &self,
        cgroup: Option<&Cgroup>,
        init: &Init,
    ) -> Result<Option<cgroup::Entrance>> {
        let (Some(cgroup), plan) = (cgroup, &self.plan) else { return Ok(None) };
        cgroup.create(&self.config.linux.resources, init.pid())?;
        // The spec's rule for who owns a cgroup.
        let mut mounts =
            plan.root.mounts.iter().filter(|mount| matches!(mount.origin, Origin::Cgroup));
        if plan.namespaces.is_new(Kind::Cgroup)
            && mounts.any(|mount| !mount.options.attributes.read_only())
        {
            let (uid, maps) = (plan.process.user.uid, plan.namespaces.id_maps.as_ref());
            cgroup.delegate_to(maps.and_then(|maps| host_id(&maps.uid, uid)).unwrap_or(uid))?;
        }
        cgroup.entrance(&[]).map(Some)
    }
}

fn choose_handle(plan: &Plan, cgroup: Option<&Cgroup>) -> Result<Handle> {
    Ok(match cgroup {
        _ if plan.namespaces.is_new(Kind::Pid) => Handle::PidNamespace,
        Some(cgroup) if cgroup.pids()?.is_empty() => Handle::Cgroup,
        _ => Handle::Tag(Tag::random()?),
    })
}
