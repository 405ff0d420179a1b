//! Runs hooks, each with the container's state on its standard input.

use std::fs::File;
use std::io::{self, PipeReader, Read, Seek, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use oci_spec::runtime::State;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::retry_on_intr;
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::config::env::Env;
use crate::config::hooks::Hook;
use crate::config::text::Text;
use crate::host::child::{Child, Exit};
use crate::host::pidfd::PidFd;
use crate::sys::process::Strings;
use crate::{log, sys};

/// How much of a failed hook's output goes into the error.
const KEPT_OUTPUT: usize = 2048;

/// Stops at the first that fails. A hook without `env` gets `default_env`, never the caller's.
pub fn run(name: &str, hooks: &[Hook], state: &State, default_env: Option<&Env>) -> Result<()> {
    outcomes(name, hooks, state, default_env).collect()
}

/// As `run`, but a failure earns only a warning.
pub fn run_all(name: &str, hooks: &[Hook], state: &State) {
    for error in outcomes(name, hooks, state, None).filter_map(Result::err) {
        log::warn(log::describe(&error));
    }
}

/// Each hook runs when its outcome is asked for.
fn outcomes(
    name: &str,
    hooks: &[Hook],
    state: &State,
    default_env: Option<&Env>,
) -> impl Iterator<Item = Result<()>> {
    hooks.iter().enumerate().map(move |(index, hook)| {
        run_one(hook, state, default_env.filter(|_| hook.env.is_empty()))
            .with_context(|| format!("error running {name} hook #{index} {:?}", hook.path.0))
    })
}

fn run_one(hook: &Hook, state: &State, container_env: Option<&Env>) -> Result<()> {
    // A file, unlike a pipe, cannot block if the hook never reads it.
    let mut input = File::from(memfd_create("state", MemfdFlags::CLOEXEC)?);
    input.write_all(&serde_json::to_vec(state)?)?;
    input.rewind()?;
    let (output, writer) = io::pipe()?;
    let mut child = Child::spawn_group(|| {
        let c_strings = |texts: &[Text]| texts.iter().map(Text::to_c_string).collect::<Vec<_>>();
        let path = &hook.path.0;
        let args =
            c_strings(if hook.args.is_empty() { std::slice::from_ref(path) } else { &hook.args });
        let own_env = c_strings(&hook.env);
        let env = match container_env {
            Some(env) => env.iter().map(|variable| variable.entry()).collect(),
            None => Strings::from(&own_env[..]),
        };
        // Nobody else would hold it to its timeout, or wait for it before undoing its work.
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        sys::signal::reset_all();
        let streams = [(input.as_fd(), 0), (writer.as_fd(), 1), (writer.as_fd(), 2)];
        sys::fd::arrange(&streams, 3)?;
        Err(sys::process::exec(&path.to_c_string(), &args[..].into(), &env).into())
    })?;
    drop(writer);
    let timeout = hook.timeout.map(|seconds| Duration::from_secs(seconds.get().into()));
    let said = output_until_exit(&child, output, timeout)?;
    match child.wait()? {
        Exit::Code(0) => Ok(()),
        // What it said may hold the container's secrets.
        exit if container_env.is_some() || said.is_empty() => bail!("{exit}"),
        exit => bail!("{exit}: {}", String::from_utf8_lossy(&said).trim()),
    }
}

/// Does not wait for the end of the output, which a daemon that the hook started may hold open.
fn output_until_exit(
    child: &Child,
    output: PipeReader,
    timeout: Option<Duration>,
) -> Result<Vec<u8>> {
    let process = PidFd::open(child.pid())?.context("the hook is gone")?;
    let deadline = timeout.map(|timeout| Instant::now() + timeout);
    let (mut said, mut is_open) = (Vec::new(), true);
    loop {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        if let (Some(Duration::ZERO), Some(timeout)) = (left, timeout) {
            bail!("ran past its timeout of {timeout:?}");
        }
        let left = left.map(Timespec::try_from).transpose()?;
        let mut fds = [PollFd::new(&process, PollFlags::IN), PollFd::new(&output, PollFlags::IN)];
        let watched = if is_open { &mut fds[..] } else { &mut fds[..1] };
        retry_on_intr(|| poll(watched, left.as_ref()))?;
        if !fds[1].revents().is_empty() {
            let mut buffer = [0; 4 * KEPT_OUTPUT];
            match (&output).read(&mut buffer)? {
                0 => is_open = false,
                count => said.extend(&buffer[..count.min(KEPT_OUTPUT - said.len())]),
            }
        }
        if !fds[0].revents().is_empty() {
            return Ok(said);
        }
    }
}
