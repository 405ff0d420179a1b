//! The arguments of the verbs that start from a bundle.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::config::env::EnvVar;
use crate::config::env_options::EnvOptions;
use crate::config::{Bundle, example};
use crate::host::caller::Caller;
use crate::lifecycle::{self, Activation, Handover, Options, Runtime};
use crate::state::ContainerId;

#[derive(clap::Args)]
pub struct Source {
    /// The directory that holds config.json
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    bundle: PathBuf,
    #[command(flatten)]
    env: EnvOptions,
}

#[derive(clap::Args)]
pub struct Making {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    handover: Handover,
    /// For a host whose root is an initramfs
    #[arg(long)]
    no_pivot: bool,
    /// Let the container keep your session keyring
    #[arg(long)]
    no_new_keyring: bool,
    /// A name for the container
    id: ContainerId,
}

#[derive(clap::Args)]
pub struct Spec {
    /// The directory to write it to
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    bundle: PathBuf,
    /// For an ordinary user
    #[arg(long)]
    rootless: bool,
}

impl Source {
    pub fn load(&self) -> Result<Bundle> {
        let mut bundle = Bundle::load(&self.bundle)?;
        bundle.config.process.env.extend(self.env.resolve()?);
        Ok(bundle)
    }
}

impl Making {
    pub fn create(self, runtime: &Runtime) -> Result<()> {
        let (id, bundle, options) = self.resolve()?;
        lifecycle::create(runtime, &id, bundle, &options)
    }

    pub fn run(self, runtime: &Runtime, detach: bool, keep: bool) -> Result<u8> {
        let (id, bundle, options) = self.resolve()?;
        match detach {
            true => lifecycle::run_detached(runtime, &id, bundle, &options).map(|()| 0),
            false => lifecycle::run(runtime, &id, bundle, &Options { keep, ..options }),
        }
    }

    fn resolve(self) -> Result<(ContainerId, Bundle, Options)> {
        let Self { source, handover, no_pivot, no_new_keyring, id } = self;
        let (activation, notify_socket) = (activation()?, notify_socket());
        let options = Options {
            handover,
            no_pivot,
            no_new_keyring,
            activation,
            notify_socket,
            ..Options::default()
        };
        Ok((id, source.load()?, options))
    }
}

pub fn notify_socket() -> Option<OsString> {
    env::var_os("NOTIFY_SOCKET").filter(|socket| !socket.is_empty())
}

/// See sd_listen_fds(3).
fn activation() -> Result<Option<Activation>> {
    let is_for_us = env::var("LISTEN_PID").is_ok_and(|pid| pid.parse() == Ok(std::process::id()));
    let count = env::var("LISTEN_FDS").ok().and_then(|count| count.parse().ok());
    let Some(count @ 1..) = count.filter(|_| is_for_us) else { return Ok(None) };
    let given = |name| env::var_os(name).map(|value| EnvVar::new(name, value.as_bytes()));
    let variables = ["LISTEN_FDS", "LISTEN_FDNAMES"].into_iter().filter_map(given);
    Ok(Some(Activation { count, variables: variables.collect::<Result<_>>()? }))
}

impl Spec {
    pub fn write(&self, caller: &Caller) -> Result<()> {
        let config = match self.rootless {
            true => example::for_user(caller.uid, caller.gid),
            false => example::for_root(),
        };
        let path = self.bundle.join("config.json");
        File::create_new(&path)
            .and_then(|mut file| file.write_all(format!("{config:#}\n").as_bytes()))
            .with_context(|| format!("write {path:?}"))
    }
}
