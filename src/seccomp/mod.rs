//! Compiles a seccomp profile to BPF that decides as libseccomp's does under runc.
//!
//! The kernel runs a seccomp filter, a small BPF program, at each system call. The filter sees the
//! architecture, the call's number and its arguments, and returns a verdict: allow, fail or kill.
//! `calls` turns names into numbers, `dispatch` searches by number, `clause` tests the arguments,
//! and `graph` holds the decisions that both make and writes them out as BPF.

mod calls;
mod clause;
mod dispatch;
mod graph;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::config::seccomp::{Action, Flag, Profile, Rule};
use calls::Call;
use clause::Clause;
pub use dispatch::Machine;
use dispatch::Policy;

/// The most rules in a profile. An entry of `syscalls` counts once per name and condition.
pub const MAX_RULES: usize = 10_000;

const MAX_ERRNO: u16 = 4095;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Filter {
    /// Each is one `struct sock_filter`.
    pub program: Vec<u64>,
    /// `SECCOMP_FILTER_FLAG_*`.
    pub flags: u32,
}

pub fn compile(profile: &Profile) -> Result<Filter> {
    compile_for(Machine::NATIVE, profile)
}

pub fn compile_for(machine: Machine, profile: &Profile) -> Result<Filter> {
    let compile = || {
        let flags = flags(profile)?;
        if profile.default_action == Action::Unset && profile.syscalls.is_empty() {
            // runc takes an empty profile for none.
            let mut graph = graph::Graph::default();
            let allow = graph.verdict(libc::SECCOMP_RET_ALLOW);
            return Ok(Filter { program: graph.assemble(allow), flags });
        }
        let program = policy(profile)?.program(machine);
        let (length, most) = (program.len(), libc::BPF_MAXINSNS as usize);
        ensure!(length <= most, "needs {length} instructions, and the kernel takes {most}");
        Ok(Filter { program, flags })
    };
    compile().context("linux.seccomp")
}

fn policy(profile: &Profile) -> Result<Policy<'_>> {
    let size = |rule: &Rule| rule.names.len().max(1).saturating_mul(rule.args.len().max(1));
    let total = profile.syscalls.iter().map(size).fold(0, usize::saturating_add);
    ensure!(total <= MAX_RULES, "syscalls: more than {MAX_RULES} rules");

    let action = profile.default_action;
    ensure!(action != Action::Notify, "defaultAction: cannot be SCMP_ACT_NOTIFY");
    let default = verdict(action, profile.default_errno_ret).context("defaultAction")?;
    // A profile cannot have meant to forbid calls it never heard of, and on ENOSYS, unlike
    // EPERM, libc falls back to older ones.
    let too_new = match action {
        Action::Allow | Action::Log | Action::Trace => default,
        _ => libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
    };
    let rules =
        profile.syscalls.iter().enumerate().map(|(index, rule)| {
            resolve(rule, default).with_context(|| format!("syscalls[{index}]"))
        });
    let rules = rules.collect::<Result<_>>()?;
    Ok(Policy { rules, default, too_new, architectures: &profile.architectures })
}

fn resolve(rule: &Rule, default: u32) -> Result<dispatch::Rule<'_>> {
    let verdict = verdict(rule.action, rule.errno_ret).context("action")?;
    let mut calls = Vec::with_capacity(rule.names.len());
    for name in &rule.names {
        ensure!(!name.is_empty(), "names: a name is empty");
        ensure!(
            rule.action != Action::Notify || !matches!(name.as_str(), "sendmsg" | "write"),
            "SCMP_ACT_NOTIFY cannot be used for {name}, which runbw needs to hand over the listener"
        );
        // Profiles name the calls of every architecture, and of kernels yet to come.
        match Call::named(name) {
            Some(call) => calls.push((name.as_str(), call)),
            None => crate::log::debug(format_args!("seccomp: unknown call {name:?} ignored")),
        }
    }
    // As in runc, a rule that repeats the default does not shadow later rules.
    let clauses =
        if verdict == default { Vec::new() } else { Clause::of_rule(&rule.args, verdict) };
    Ok(dispatch::Rule { calls, clauses })
}

fn verdict(action: Action, errno: Option<u16>) -> Result<u32> {
    let data = u32::from(errno.unwrap_or(libc::EPERM as u16));
    Ok(match action {
        Action::Unset => bail!("missing"),
        Action::Errno if errno > Some(MAX_ERRNO) => bail!("its errno is above {MAX_ERRNO}"),
        Action::Errno => libc::SECCOMP_RET_ERRNO | data,
        Action::Trace => libc::SECCOMP_RET_TRACE | data,
        _ if errno.is_some() => bail!("only SCMP_ACT_ERRNO and SCMP_ACT_TRACE take an errnoRet"),
        Action::KillThread => libc::SECCOMP_RET_KILL_THREAD,
        Action::KillProcess => libc::SECCOMP_RET_KILL_PROCESS,
        Action::Trap => libc::SECCOMP_RET_TRAP,
        Action::Notify => libc::SECCOMP_RET_USER_NOTIF,
        Action::Log => libc::SECCOMP_RET_LOG,
        Action::Allow => libc::SECCOMP_RET_ALLOW,
    })
}

fn flags(profile: &Profile) -> Result<u32> {
    let notifies = profile.syscalls.iter().any(|rule| rule.action == Action::Notify);
    if profile.listener_path.as_ref().is_none_or(|path| path.as_os_str().is_empty()) {
        ensure!(!notifies, "SCMP_ACT_NOTIFY needs a listenerPath");
        let metadata = profile.listener_metadata.as_deref().unwrap_or_default();
        ensure!(metadata.is_empty(), "listenerMetadata needs a listenerPath");
    }
    // runc and crun both choose SPEC_ALLOW when the profile is silent.
    let asked = profile.flags.as_deref().unwrap_or(&[Flag::SpecAllow]);
    let bits = asked.iter().map(|flag| match flag {
        Flag::Log => libc::SECCOMP_FILTER_FLAG_LOG,
        Flag::SpecAllow => libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW,
        Flag::WaitKillableRecv if notifies => libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
        // Both hold already, with no listener to wait for and one thread to load the filter.
        Flag::WaitKillableRecv | Flag::ThreadSync => 0,
    });
    let listener = if notifies { libc::SECCOMP_FILTER_FLAG_NEW_LISTENER } else { 0 };
    Ok(bits.fold(listener, |all, bit| all | bit) as u32)
}

/// The `seccomp` section of `runbw features`.
pub fn features() -> oci_spec::runtime::Seccomp {
    let names = |prefix: &str, names: &str| -> Vec<String> {
        names.split(' ').map(|name| format!("{prefix}{name}")).collect()
    };
    let actions = "ALLOW ERRNO KILL KILL_PROCESS KILL_THREAD LOG NOTIFY TRACE TRAP";
    let flags = names("SECCOMP_FILTER_FLAG_", "LOG SPEC_ALLOW TSYNC WAIT_KILLABLE_RECV");
    let section = serde_json::json!({
        "enabled": true,
        "actions": names("SCMP_ACT_", actions),
        "operators": names("SCMP_CMP_", "EQ GE GT LE LT MASKED_EQ NE"),
        "archs": names("SCMP_ARCH_", "AARCH64 ARM X32 X86 X86_64"),
        "knownFlags": flags,
        "supportedFlags": flags,
    });
    serde_json::from_value(section).expect("oci-spec knows these names")
}
