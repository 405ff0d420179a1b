//! The process that `exec` is asked to run.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Error, Result};
use serde::Deserialize;

use super::env::Env;
use super::env_options::EnvOptions;
use super::json;
use super::process::Process;
use super::text::Text;

// The process for `exec`: a file, or how it differs from the container's first.
#[derive(clap::Args)]
pub struct ProcessOptions {
    /// Take the whole process from this file, in the form of config.json's `process`
    #[arg(short, long, value_name = "FILE")]
    process: Option<PathBuf>,
    #[command(flatten)]
    env: EnvOptions,
    /// The working directory
    #[arg(long, value_name = "DIR")]
    cwd: Option<Text>,
    /// Give the process a terminal
    #[arg(short, long)]
    tty: bool,
    /// Run as this user
    #[arg(short, long, value_name = "UID[:GID]")]
    user: Option<UserIds>,
    /// Add a supplementary group
    #[arg(short = 'g', long, value_name = "GID")]
    additional_gids: Vec<u32>,
    /// Add a capability
    #[arg(short, long, value_name = "CAP_NAME")]
    cap: Vec<String>,
    /// Keep setuid programs from granting privileges
    #[arg(long)]
    no_new_privs: bool,
    /// The AppArmor profile
    #[arg(long, value_name = "PROFILE")]
    apparmor: Option<Text>,
    /// The SELinux label
    #[arg(long, value_name = "LABEL")]
    process_label: Option<Text>,
}

#[derive(Clone, Copy)]
struct UserIds(u32, Option<u32>);

impl ProcessOptions {
    pub fn resolve(&self, args: Vec<Text>, first: &Process, bundle: &Path) -> Result<Process> {
        let mut process = match &self.process {
            Some(file) => inherit(json::load(file)?, first),
            None => {
                let env = configured_env(bundle)?;
                Process { args, env, terminal: false, console_size: None, ..first.clone() }
            }
        };
        self.apply(&mut process)?;
        process.check().map(|()| process)
    }

    fn apply(&self, process: &mut Process) -> Result<()> {
        process.env.extend(self.env.resolve()?);
        process.terminal |= self.tty;
        process.no_new_privileges |= self.no_new_privs;
        process.user.additional_gids.extend(&self.additional_gids);
        process.capabilities.get_or_insert_default().add(self.cap.clone().into());
        if let Some(UserIds(uid, gid)) = self.user {
            (process.user.uid, process.user.gid) = (uid, gid.unwrap_or(process.user.gid));
        }
        for (given, field) in [
            (&self.cwd, &mut process.cwd),
            (&self.apparmor, &mut process.apparmor_profile),
            (&self.process_label, &mut process.selinux_label),
        ] {
            if let Some(given) = given {
                field.clone_from(given);
            }
        }
        Ok(())
    }
}

/// What a process file leaves out is the container's, so that a gap cannot loosen the confinement.
fn inherit(mut process: Process, first: &Process) -> Process {
    process.capabilities = process.capabilities.or(first.capabilities);
    process.oom_score_adj = process.oom_score_adj.or(first.oom_score_adj);
    process.io_priority = process.io_priority.or(first.io_priority);
    process.scheduler = process.scheduler.or_else(|| first.scheduler.clone());
    process.exec_cpu_affinity =
        process.exec_cpu_affinity.or_else(|| first.exec_cpu_affinity.clone());
    if process.rlimits.is_empty() {
        process.rlimits.clone_from(&first.rlimits);
    }
    for (label, firsts) in [
        (&mut process.apparmor_profile, &first.apparmor_profile),
        (&mut process.selinux_label, &first.selinux_label),
    ] {
        if label.is_empty() {
            label.clone_from(firsts);
        }
    }
    process
}

/// The state never holds the environment, so this one field is read again.
fn configured_env(bundle: &Path) -> Result<Env> {
    #[derive(Deserialize)]
    struct Config {
        process: OnlyEnv,
    }
    #[derive(Deserialize)]
    struct OnlyEnv {
        #[serde(default)]
        env: Env,
    }
    Ok(json::load::<Config>(&bundle.join("config.json"))?.process.env)
}

impl FromStr for UserIds {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.split_once(':') {
            Some((uid, gid)) => Self(uid.parse()?, Some(gid.parse()?)),
            None => Self(text.parse()?, None),
        })
    }
}
