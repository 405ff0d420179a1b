//! What a program inherits besides its credentials: keyring, labels, scheduling, personality.

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::config::process::Process;
use crate::config::scheduling::{MemoryPolicy, NumberList, Scheduler};
use crate::config::text::Text;
use crate::host::procfs::Procfs;
use crate::plan::Confinement;
use crate::sys;

/// Takes effect at the next exec. Written through the host's /proc, which no image can cover.
pub fn request_labels(process: &Process, procfs: &Procfs) -> Result<()> {
    let (profile, label) = (&process.apparmor_profile, &process.selinux_label);
    if !profile.is_empty() {
        procfs
            .write("thread-self/attr/apparmor/exec", &format!("exec {}", &**profile))
            .with_context(|| format!("process.apparmorProfile: apply {profile:?}"))?;
    }
    if !label.is_empty() {
        let write = |attribute| procfs.write(format!("thread-self/attr/{attribute}"), label);
        write("keycreate")
            .and_then(|()| write("exec"))
            .with_context(|| format!("process.selinuxLabel: apply {label:?}"))?;
    }
    Ok(())
}

pub fn apply(process: &Process, confinement: &Confinement) -> Result<()> {
    if let Some(name) = &confinement.keyring {
        join_keyring(name)?;
    }
    if let Some(scheduler) = &process.scheduler {
        set_scheduler(scheduler).context("process.scheduler")?;
    }
    if let Some(io) = process.io_priority {
        sys::attributes::set_io_priority(io.class as u32, io.priority)
            .context("process.ioPriority")?;
    }
    if let Some(domain) = confinement.personality {
        sys::attributes::set_personality(domain as u64).context("linux.personality")?;
    }
    if let Some(policy) = &confinement.memory_policy {
        set_memory_policy(policy).context("linux.memoryPolicy")?;
    }
    if confinement.scope_abstract_sockets {
        match sys::filters::scope_abstract_sockets() {
            // No Landlock, or one older than scopes: the annotation asks for it where it exists.
            Ok(()) | Err(Errno::NOSYS | Errno::OPNOTSUPP | Errno::TOOBIG) => {}
            Err(errno) => return Err(errno).context("scope abstract sockets with Landlock"),
        }
    }
    Ok(())
}

/// For a process in its cgroup. An engine that is pinned to a few processors must not pin its
/// containers to them.
pub fn shed_callers_affinity() {
    // As under runc, a caller whose seccomp profile forbids this still gets a container.
    let _ = sys::attributes::allow_all_cpus();
}

pub fn set_affinity(cpus: &NumberList) -> Result<()> {
    if cpus.0.is_empty() {
        return Ok(());
    }
    let mut set = CpuSet::new();
    cpus.0.iter().for_each(|&cpu| set.set(cpu));
    sched_setaffinity(None, &set).context("process.execCPUAffinity")
}

/// Keeps the caller's keys out of reach.
fn join_keyring(name: &Text) -> Result<()> {
    /// All to its possessors; to its owner, enough for `exec` to find it by name.
    const PERMISSIONS: u32 = 0x3f1b_0000;
    let join = |name: Option<&_>| sys::attributes::join_session_keyring(name, PERMISSIONS);
    // A user's quota is 200. The first keyring of a process may exceed it, if it has no name.
    let past_quota = |errno| if errno == Errno::DQUOT { join(None) } else { Err(errno) };
    match join(Some(&name.to_c_string())).or_else(past_quota) {
        // Where keyctl is missing or filtered, so are the caller's keys.
        Ok(()) | Err(Errno::NOSYS | Errno::PERM) => Ok(()),
        Err(Errno::DQUOT) => Err(Errno::DQUOT).context(
            "make a session keyring (raise /proc/sys/kernel/keys/maxkeys, or use --no-new-keyring)",
        ),
        Err(errno) => Err(errno).context("make a session keyring"),
    }
}

fn set_scheduler(scheduler: &Scheduler) -> rustix::io::Result<()> {
    sys::attributes::set_scheduler(&libc::sched_attr {
        size: 0,
        sched_policy: scheduler.policy as u32,
        sched_flags: scheduler.flags.iter().fold(0, |all, &flag| all | flag as u64),
        sched_nice: scheduler.nice,
        sched_priority: scheduler.priority,
        sched_runtime: scheduler.runtime,
        sched_deadline: scheduler.deadline,
        sched_period: scheduler.period,
    })
}

fn set_memory_policy(policy: &MemoryPolicy) -> rustix::io::Result<()> {
    let mut mask = [0; NumberList::LIMIT / 64];
    policy.nodes.0.iter().for_each(|node| mask[node / 64] |= 1 << (node % 64));
    let mode = policy.flags.iter().fold(policy.mode as i32, |mode, &flag| mode | flag as i32);
    sys::attributes::set_memory_policy(mode, &mask)
}
