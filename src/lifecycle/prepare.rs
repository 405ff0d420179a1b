//! What `create` prepares while bwrap and init are at work: the state, the cgroup and the filter.

use std::os::fd::BorrowedFd;

use anyhow::Result;
use oci_spec::runtime::ContainerState;
use rustix::process::Pid;

use super::order::Order;
use crate::bwrap::scaffold::Scaffold;
use crate::cgroup::{self, Cgroup, Entrance, View};
use crate::config::Config;
use crate::config::ids::host_id;
use crate::config::namespaces::Kind;
use crate::host::mountinfo::MountTable;
use crate::init::protocol::Creation;
use crate::members::{tag, user_namespace};
use crate::plan::Plan;
use crate::plan::root::{MountPlan, Origin};
use crate::seccomp;
use crate::state::{Handle, Listener, Record, Tag, Template, UserNamespace};

pub struct Preparation<'a> {
    order: &'a Order<'a>,
    config: &'a Config,
    plan: &'a Plan,
    host_mounts: MountTable,
}

impl<'a> Preparation<'a> {
    pub fn new(order: &'a Order, config: &'a Config, plan: &'a Plan) -> Result<Self> {
        Ok(Self { order, config, plan, host_mounts: MountTable::of_self()? })
    }

    /// What `delete` needs. `entered` is the user namespace, if the plan no longer holds it.
    pub fn record(&self, entered: Option<BorrowedFd>) -> Result<Record> {
        let Self { order, config, plan, host_mounts } = self;
        let cgroup = Cgroup::locate(&cgroup::Request {
            driver: order.runtime.cgroup_driver,
            id: order.id,
            path: &config.linux.cgroups_path,
            resources: &config.linux.resources,
            annotations: &config.annotations,
            mounts: host_mounts,
            real_root: order.runtime.caller.real_root,
        })?;
        let handle = match &cgroup {
            _ if plan.namespaces.is_new(Kind::Pid) => Handle::PidNamespace,
            Some(cgroup) if cgroup.pids()?.is_empty() => Handle::Cgroup,
            _ => Handle::Tag(Tag::random()?),
        };
        let user_namespace = match (entered.or(plan.namespaces.inner_user()), &handle) {
            (Some(_), _) if !plan.namespaces.is_new(Kind::User) => Some(UserNamespace::Joined),
            (Some(own), Handle::Tag(_)) => user_namespace::brand(own)?.map(UserNamespace::Branded),
            _ => None,
        };
        Ok(Record {
            version: Record::VERSION,
            id: order.id.clone(),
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
        })
    }

    /// What `exec` needs.
    pub fn template(&self, record: &Record) -> Result<Template> {
        let (plan, profile) = (self.plan, self.config.linux.seccomp.as_ref());
        let listener = profile.and_then(|profile| {
            let path = plan.bundle.join(profile.listener_path.as_ref()?);
            Some(Listener { path, metadata: profile.listener_metadata.clone() })
        });
        let mut tags = tag::inherited(&self.host_mounts);
        if let Handle::Tag(own) = &record.handle {
            tags.push(own.clone());
        }
        Ok(Template {
            namespaces: Kind::ALL.into_iter().filter(|&kind| plan.namespaces.has(kind)).collect(),
            chrooted: !plan.namespaces.is_new(Kind::Mount),
            process: plan.process.clone(),
            confinement: plan.confinement.clone(),
            filter: profile.map(seccomp::compile).transpose()?,
            listener,
            tags,
        })
    }

    pub fn make_cgroup(&self, record: &Record, init: Pid) -> Result<Option<Entrance>> {
        let (Some(cgroup), plan) = (&record.cgroup, self.plan) else { return Ok(None) };
        cgroup.create(&self.config.linux.resources, init)?;
        // The spec's rule for who owns a cgroup.
        if plan.namespaces.is_new(Kind::Cgroup)
            && self.cgroup_mounts().any(|mount| !mount.options.attributes.read_only())
        {
            let (uid, maps) = (plan.process.user.uid, plan.namespaces.id_maps.as_ref());
            cgroup.delegate_to(maps.and_then(|maps| host_id(&maps.uid, uid)).unwrap_or(uid))?;
        }
        cgroup.entrance(&[]).map(Some)
    }

    /// What init needs besides the plan.
    pub fn creation(
        &self,
        record: &Record,
        template: &Template,
        scaffold: Scaffold,
    ) -> Result<Creation> {
        let view = |_| View::of(record.cgroup.as_ref(), &self.host_mounts);
        let has_hooks = self.plan.hooks.any_before_start();
        Ok(Creation {
            amendments: scaffold.amendments(&self.host_mounts),
            cgroup_view: self.cgroup_mounts().next().map(view).transpose()?,
            tags: template.tags.clone(),
            hook_state: has_hooks.then(|| record.oci_state(ContainerState::Created)),
            listen_fds: self.order.options.activation.is_some(),
            gets_net_devices: !self.config.linux.net_devices.is_empty(),
        })
    }

    fn cgroup_mounts(&self) -> impl Iterator<Item = &MountPlan> {
        self.plan.root.mounts.iter().filter(|mount| matches!(mount.origin, Origin::Cgroup))
    }
}
