//! `image run`: a config in memory and a private overlay, handed to the runtime's own `run`.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::container::{Container, ContainerOptions, Lifetime, Mount, text};
use super::manifest::Defaults;
use super::owners::Owners;
use super::pull::{self, Image, Policy, PullOptions};
use super::store::{Held, Store};
use super::{interrupt, overlay};
use crate::cgroup::Driver;
use crate::config::Bundle;
use crate::config::env_options::EnvOptions;
use crate::lifecycle::{self, Runtime};
use crate::log;
use crate::process::program;
use crate::state::ContainerId;

const INIT: &str = "/dev/init";

#[derive(clap::Args)]
pub struct RunOptions {
    /// Pass standard input on
    #[arg(short, long)]
    interactive: bool,
    #[command(flatten)]
    env: EnvOptions,
    /// The container's id, for `list`, `exec` and `kill` [default: a random one]
    #[arg(long)]
    name: Option<ContainerId>,
    /// Run a process 1 that passes signals on and reaps orphans
    #[arg(long)]
    init: bool,
    /// Remove the container when it ends, which always happens
    #[arg(long)]
    rm: bool,
    #[command(flatten)]
    container: ContainerOptions,
    /// When to ask the registry
    #[arg(long, value_enum, value_name = "WHEN", default_value = "missing")]
    pull: Policy,
    #[command(flatten)]
    source: PullOptions,
    /// Run a directory, which stays as it is, in place of an image
    #[arg(long, value_name = "DIR")]
    rootfs: Option<PathBuf>,
    /// The image (unless --rootfs is given), then a command to replace the image's own
    #[arg(value_name = "IMAGE [COMMAND]", required = true, trailing_var_arg = true)]
    words: Vec<String>,
}

/// What a container is made from: a stored image, or the directory of `--rootfs`.
struct Base<'a> {
    image: Option<Image>,
    rootfs: PathBuf,
    defaults: Defaults,
    command: &'a [String],
}

/// Returns the program's exit code, or one of docker's for a failure, which it has logged.
pub fn run(runtime: &Runtime, options: &RunOptions) -> u8 {
    try_run(runtime, options).unwrap_or_else(|error| {
        log::error(&error);
        program::exit_code(&log::describe(&error)).unwrap_or(125)
    })
}

fn try_run(runtime: &Runtime, options: &RunOptions) -> Result<u8> {
    let variables = options.env.resolve()?;
    let store = Store::open()?;
    let base = Base::find(&store, options)?;
    // After the pull, whose archive may come from there.
    if !options.interactive {
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    }

    let work = store.work()?;
    let container = Container {
        options: &options.container,
        command: base.command,
        defaults: &base.defaults,
        owners: &store.owners,
        rootfs: &base.rootfs,
        dir: &work.path,
        name: text(work.path.file_name().unwrap_or_default().as_ref())?,
        lifetime: Lifetime::Run,
    };
    let code = config(&container, options.init, runtime.cgroup_driver).and_then(|config| {
        let mut bundle = Bundle::new(&work.path, &config)?;
        if options.rootfs.is_some() && !runtime.caller.real_root {
            for mount in &bundle.config.mounts {
                overlay::clear_way(&base.rootfs, &work.path, &mount.destination)?;
            }
        }
        bundle.config.process.env.extend(variables);
        let id = options.name.clone().map_or_else(|| container.name.parse(), Ok)?;
        // runbw's own process 1 passes every signal on.
        let interrupted = if options.init { |_| false } else { interrupt::would_end };
        let how = lifecycle::Options {
            interrupted: Some(interrupted),
            orphan_options: &["--image"],
            ..Default::default()
        };
        lifecycle::run(runtime, &id, bundle, &how).map_err(overlay::explain)
    });
    if let Err(error) = clean_up(&store, &work, base.image.as_ref()) {
        log::warn(log::describe(&error));
    }
    code
}

impl<'a> Base<'a> {
    fn find(store: &Store, options: &'a RunOptions) -> Result<Self> {
        if let Some(dir) = &options.rootfs {
            let rootfs = dir.canonicalize().with_context(|| format!("--rootfs {dir:?}"))?;
            ensure!(rootfs.is_dir(), "--rootfs {dir:?} is not a directory");
            let (defaults, command) = (Defaults::default(), &options.words);
            return Ok(Base { image: None, rootfs, defaults, command });
        }
        let image = pull::pull(store, &options.words[0].parse()?, &options.source, options.pull)?;
        let (rootfs, defaults) = (image.rootfs(), image.config()?.defaults);
        Ok(Base { image: Some(image), rootfs, defaults, command: &options.words[1..] })
    }
}

/// A bundle's config, and on top of it what holds for this run alone.
fn config(container: &Container, with_init: bool, driver: Driver) -> Result<Value> {
    let mut config = container.config()?;
    let Container { dir, rootfs, owners, name, .. } = container;
    // `exec` takes the image's variables from here. Those of `-e` are added later, in memory.
    let for_exec = json!({"process": {"env": config["process"]["env"]}});
    fs::write(dir.join("config.json"), for_exec.to_string())?;

    prepend(&mut config["mounts"], [json!(overlay::prepare(rootfs, dir)?)]);
    if with_init {
        // A copy: a container that may remount could write through any view of the real one.
        let copy = dir.join("init");
        fs::copy("/proc/self/exe", &copy).context("copy runbw for --init")?;
        fs::set_permissions(&copy, Permissions::from_mode(0o555))?;
        let mount = json!(Mount::bind(text(&copy)?, INIT, "bind,ro"));
        config["mounts"].as_array_mut().expect("mounts are a list").push(mount);
        prepend(&mut config["process"]["args"], [INIT, "image", "init", "--"].map(Value::from));
    }
    if let Owners::Host = owners {
        config["linux"]["cgroupsPath"] = match driver {
            Driver::Systemd => format!(":runbw:{name}").into(),
            _ => format!("/runbw-{name}").into(),
        };
    }
    Ok(config)
}

fn prepend(list: &mut Value, items: impl IntoIterator<Item = Value>) {
    list.as_array_mut().expect("the config has this list").splice(..0, items);
}

/// An image that lost its name during the run has stayed for the run alone.
fn clean_up(store: &Store, work: &Held, image: Option<&Image>) -> Result<()> {
    store.owners.remove(&work.path)?;
    let Some(Image { record, dir }) = image else { return Ok(()) };
    dir.release()?;
    let is_named =
        store.record(&record.name, &record.platform).is_some_and(|now| now.id == record.id);
    if is_named { Ok(()) } else { store.collect() }
}
