//! How to know one of a container's processes. docs/processes.md gives the reasons.

use anyhow::Result;
use rustix::process::Pid;

use super::namespace::PidNamespace;
use super::tag::Carriers;
use super::user_namespace::Branded;
use crate::cgroup::Cgroup;
use crate::state::{Container, Handle, Store, UserNamespace};

pub enum Sign {
    /// It is in this namespace, or in one inside it.
    PidNamespace(PidNamespace),
    /// It carries the tag.
    Tag(Carriers),
    /// It is in the cgroup, and belongs to none of the neighbours, which share that.
    Cgroup { cgroup: Cgroup, neighbours: Vec<Sign> },
    /// It carries the tag, or is in the user namespace and belongs to none that joined that.
    Brand { carriers: Carriers, namespace: Branded, guests: Vec<Sign> },
}

impl Sign {
    /// `None` if no process can have it any more.
    pub fn of(container: &Container, store: &Store) -> Result<Option<Self>> {
        let own = &container.record;
        Ok(match (Self::alone(container)?, own.user_namespace) {
            (Some(Self::Cgroup { cgroup, .. }), _) => {
                let sharing = store.containers()?.filter(|other| other.record.cgroup == own.cgroup);
                let (rivals, neighbours): (Vec<_>, Vec<_>) =
                    sharing.partition(|other| other.record.handle == Handle::Cgroup);
                // A later container takes the cgroup for its handle only if it finds it empty.
                let is_ours = rivals.iter().all(|rival| rival.record.created <= own.created);
                let neighbours = Self::of_each(neighbours)?;
                is_ours.then_some(Self::Cgroup { cgroup, neighbours })
            }
            (Some(Self::Tag(carriers)), Some(UserNamespace::Branded(brand))) => {
                let guests = store.containers()?.filter(|other| {
                    matches!(other.record.user_namespace, Some(UserNamespace::Joined))
                });
                let (namespace, guests) = (Branded::new(brand), Self::of_each(guests)?);
                Some(Self::Brand { carriers, namespace, guests })
            }
            (sign, _) => sign,
        })
    }

    /// With no regard for other containers.
    fn alone(container: &Container) -> Result<Option<Self>> {
        Ok(match &container.record.handle {
            Handle::PidNamespace => match container.first_process()? {
                Some(first) => PidNamespace::of(&first)?.map(Self::PidNamespace),
                None => None,
            },
            Handle::Tag(tag) => Some(Self::Tag(Carriers::new(tag)?)),
            Handle::Cgroup => {
                Some(Self::Cgroup { cgroup: container.cgroup()?.clone(), neighbours: Vec::new() })
            }
        })
    }

    fn of_each(containers: impl IntoIterator<Item = Container>) -> Result<Vec<Self>> {
        containers.into_iter().filter_map(|other| Self::alone(&other).transpose()).collect()
    }

    /// Those of `pids` that have it.
    pub fn among(&self, mut pids: Vec<Pid>) -> Result<Vec<Pid>> {
        if let Self::Cgroup { cgroup, .. } = self {
            let inside = cgroup.pids()?;
            let number = |pid: &Pid| pid.as_raw_pid();
            pids.retain(|pid| inside.binary_search_by_key(&number(pid), number).is_ok());
        }
        let kept = pids.into_iter().map(|pid| Ok(self.fits(pid)?.then_some(pid)));
        kept.filter_map(Result::transpose).collect()
    }

    pub fn is_on(&self, pid: Pid) -> Result<bool> {
        Ok(!self.among(vec![pid])?.is_empty())
    }

    /// Takes it for granted that the process is in the cgroup, if that is the sign.
    pub fn fits(&self, pid: Pid) -> Result<bool> {
        match self {
            Self::PidNamespace(namespace) => namespace.holds(pid),
            Self::Tag(carriers) => carriers.include(pid),
            Self::Cgroup { neighbours, .. } => none_is_on(neighbours, pid),
            Self::Brand { carriers, namespace, guests } => {
                Ok(carriers.include(pid)? || namespace.holds(pid)? && none_is_on(guests, pid)?)
            }
        }
    }
}

fn none_is_on(signs: &[Sign], pid: Pid) -> Result<bool> {
    signs.iter().try_fold(true, |none, sign| Ok(none && !sign.is_on(pid)?))
}
