//! The command line, which is runc's: arguments in, output out, and nothing else.

mod explain;
mod features;
mod image;
mod making;
mod manual;
mod ps;
mod reports;
mod update;
mod usage;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::{CommandFactory, Parser};
use rustix::fs::Mode;

use self::image::ImageCommand;
use self::making::{Making, Spec};
use self::reports::Format;
use self::update::UpdateOptions;
use crate::cgroup::Driver;
use crate::config::text::Text;
use crate::host::caller::Caller;
use crate::lifecycle::{self, Runtime, Visitor};
use crate::state::{ContainerId, Store};
use crate::sys::signal::Signal;
use crate::{doctor, log};

/// An OCI runtime that runs bundles and images through bubblewrap
#[derive(Parser)]
#[command(name = "runbw", version = usage::VERSION, disable_version_flag = true)]
#[command(args_override_self = true, after_help = usage::EXAMPLES)]
struct Cli {
    /// Keep state here [default: /run/runbw for root, else $XDG_RUNTIME_DIR/runbw]
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Write warnings and errors to this file
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// The form of the log
    #[arg(long, value_enum, value_name = "FORMAT", default_value = "text")]
    log_format: log::Format,
    /// Log each step
    #[arg(long)]
    debug: bool,
    /// Who makes the cgroups
    #[arg(long, value_enum, value_name = "NAME", default_value = "cgroupfs")]
    cgroup_manager: Driver,
    /// The same as --cgroup-manager systemd
    #[arg(long)]
    systemd_cgroup: bool,
    // runc's way to say what runbw finds out for itself.
    #[arg(long, hide = true, value_parser = ["auto", "true", "false"])]
    rootless: Option<String>,
    /// Print the version
    #[arg(short = 'v', long, action = clap::ArgAction::Version)]
    version: (),
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Verb {
    /// Create a container, start it, wait for it and delete it
    #[command(after_help = "Example:\n  TOKEN=... runbw run --bundle build -e TOKEN job1")]
    Run {
        #[command(flatten)]
        making: Making,
        /// Return once the container has started
        #[arg(short, long)]
        detach: bool,
        /// Leave the stopped container for `delete`
        #[arg(long)]
        keep: bool,
        // runbw never makes itself one.
        #[arg(long, hide = true)]
        no_subreaper: bool,
    },
    /// Create a container, which waits for `start`
    #[command(after_help = "Example:\n  runbw create --bundle web web1 && runbw start web1")]
    Create(Making),
    /// Run a created container's program
    #[command(after_help = "Example:\n  runbw start web1")]
    Start(Named),
    /// Print a container's state as JSON
    #[command(after_help = "Example:\n  runbw state web1")]
    State(Named),
    /// Send a signal to a container's first process
    #[command(after_help = "Example:\n  runbw kill --all web1 KILL")]
    Kill {
        /// Send it to every process of the container
        #[arg(short, long)]
        all: bool,
        /// The container's name
        id: ContainerId,
        /// A name or a number
        #[arg(default_value = "TERM")]
        signal: Signal,
    },
    /// Remove a stopped container, and end whatever it left running
    #[command(after_help = "Example:\n  runbw delete --force web1")]
    Delete {
        /// Stop it first, and succeed if there is none
        #[arg(short, long)]
        force: bool,
        /// The container's name
        id: ContainerId,
    },
    /// List the containers
    #[command(after_help = "Example:\n  runbw list --format json")]
    List {
        /// How to print them
        #[arg(short, long, value_enum, default_value = "table")]
        format: Format,
        /// Print only their ids
        #[arg(short, long)]
        quiet: bool,
    },
    /// Run another process in a container
    #[command(after_help = "Example:\n  runbw exec --tty web1 sh")]
    Exec {
        #[command(flatten)]
        visitor: Visitor,
        /// The container, then the program and its arguments
        #[arg(value_name = "ID [COMMAND]", required = true, trailing_var_arg = true)]
        words: Vec<Text>,
    },
    /// List a container's processes
    #[command(after_help = "Example:\n  runbw ps web1 -eo pid,rss,args")]
    Ps {
        /// How to print them
        #[arg(short, long, value_enum, default_value = "table")]
        format: Format,
        /// The container, then options for ps(1) [default: -ef]
        #[arg(value_name = "ID [OPTIONS]", required = true, trailing_var_arg = true)]
        words: Vec<String>,
    },
    /// Freeze a container's processes
    #[command(after_help = "Example:\n  runbw pause web1")]
    Pause(Named),
    /// Thaw a paused container
    #[command(after_help = "Example:\n  runbw resume web1")]
    Resume(Named),
    /// Change a container's limits
    #[command(after_help = "Example:\n  runbw update --memory 512m --pids-limit 100 web1")]
    Update {
        #[command(flatten)]
        limits: UpdateOptions,
        /// The container's name
        id: ContainerId,
    },
    /// Print a container's statistics and out-of-memory events
    #[command(after_help = "Example:\n  runbw events --interval 1s web1")]
    Events {
        /// The time between two sets of statistics
        #[arg(long, value_name = "TIME", default_value = "5s", value_parser = usage::interval)]
        interval: Duration,
        /// Print the statistics once
        #[arg(long)]
        stats: bool,
        /// The container's name
        id: ContainerId,
    },
    /// Run, pull and keep images, with no engine
    #[command(after_help = "Example:\n  runbw image run -it debian:12 bash")]
    Image {
        #[command(subcommand)]
        command: ImageCommand,
    },
    /// Write a config.json to start from
    #[command(after_help = "Example:\n  runbw spec --rootless")]
    Spec(Spec),
    /// Show what a bundle would do, without doing it
    #[command(after_help = "Example:\n  runbw explain --bundle build")]
    Explain(making::Source),
    /// Print what this runtime supports, as JSON
    #[command(after_help = "Example:\n  runbw features | jq .mountOptions")]
    Features,
    /// Try what runbw needs of this machine, and print the cure for each lack
    #[command(after_help = "It exits with 1 if no container can run.\n\nExample:\n  runbw doctor")]
    Doctor,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(runbw completions bash)")]
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
    /// Write the man pages
    #[command(after_help = "Example:\n  runbw manpages ~/.local/share/man/man1")]
    Manpages {
        /// The directory to write them to
        dir: PathBuf,
    },
    // What the watcher of a killed `run` turns into.
    #[command(hide = true)]
    Orphan {
        #[arg(long)]
        keep: bool,
        #[arg(long)]
        image: bool,
        id: ContainerId,
        created: String,
    },
    #[command(hide = true, alias = "restore")]
    Checkpoint {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        words: Vec<OsString>,
    },
}

#[derive(clap::Args)]
struct Named {
    /// The container's name
    id: ContainerId,
}

/// Returns the exit code.
pub fn main(arguments: Vec<OsString>) -> u8 {
    let cli = match Cli::try_parse_from(&arguments) {
        Ok(cli) => cli,
        Err(error) => return usage::report(&error, Cli::command(), &arguments),
    };
    // As under runc, so that the failure of `exec` is told from that of its program.
    let failure = if matches!(cli.verb, Verb::Exec { .. }) { 255 } else { 1 };
    cli.execute().unwrap_or_else(|error| {
        log::error(&error);
        failure
    })
}

impl Cli {
    fn execute(self) -> Result<u8> {
        // Neither the caller's umask nor its way with children may shape a container.
        if !matches!(self.verb, Verb::Spec(_)) {
            rustix::process::umask(Mode::from_raw_mode(0o022));
        }
        Signal::CHILD.restore_default();
        log::open(self.log.as_deref(), self.log_format, self.debug)?;
        let caller = Caller::current();
        let cgroup_driver = if self.systemd_cgroup { Driver::Systemd } else { self.cgroup_manager };
        self.verb.execute(&Runtime { store: Store::new(self.root, &caller), caller, cgroup_driver })
    }
}

impl Verb {
    fn execute(self, runtime: &Runtime) -> Result<u8> {
        match self {
            Self::Run { making, detach, keep, .. } => return making.run(runtime, detach, keep),
            Self::Exec { visitor, mut words } => {
                let id = words.remove(0).parse()?;
                return lifecycle::exec(runtime, &id, &visitor, words);
            }
            Self::Image { command } => return command.execute(runtime),
            Self::Doctor => return doctor::run(),
            Self::Create(making) => making.create(runtime),
            Self::Start(Named { id }) => {
                lifecycle::start(runtime, &id, making::notify_socket().as_deref())
            }
            Self::State(Named { id }) => reports::state(runtime, &id),
            Self::Kill { all, id, signal } => lifecycle::kill(runtime, &id, signal, all),
            Self::Delete { force, id } => lifecycle::delete(runtime, &id, force),
            Self::List { format, quiet } => reports::list(runtime, format, quiet),
            Self::Ps { format, words } => ps::ps(runtime, &words[0].parse()?, format, &words[1..]),
            Self::Pause(Named { id }) => lifecycle::pause(runtime, &id),
            Self::Resume(Named { id }) => lifecycle::resume(runtime, &id),
            Self::Update { limits, id } => lifecycle::update(runtime, &id, &limits.resources()?),
            Self::Events { stats: true, id, .. } => reports::print(lifecycle::stats(runtime, &id)?),
            Self::Events { interval, id, .. } => {
                lifecycle::events(runtime, &id, interval, reports::print)
            }
            Self::Spec(spec) => spec.write(&runtime.caller),
            Self::Explain(source) => reports::print(explain::describe(&source.load()?, runtime)?),
            Self::Features => reports::print(format_args!("{:#}", features::describe())),
            Self::Completions { shell } => {
                reports::print(manual::completions(Cli::command(), shell))
            }
            Self::Manpages { dir } => manual::write_pages(Cli::command(), &dir),
            Self::Orphan { keep, image, id, created } => {
                lifecycle::clean_up_orphan(runtime, &id, &created, keep)?;
                if image { crate::image::store::Store::open()?.collect() } else { Ok(()) }
            }
            Self::Checkpoint { .. } => bail!("checkpoint and restore are not supported"),
        }
        .map(|()| 0)
    }
}
