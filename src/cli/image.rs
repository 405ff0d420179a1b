//! `runbw image`: its arguments and its output.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use indicatif::DecimalBytes;
use serde_json::{Value, json};

use crate::image::container::ContainerOptions;
use crate::image::pull::{self, Policy, PullOptions};
use crate::image::run::{self, RunOptions};
use crate::image::source::Source;
use crate::image::store::{Record, Store};
use crate::image::{bundle, init};
use crate::lifecycle::Runtime;
use crate::log;

#[derive(clap::Subcommand)]
pub enum ImageCommand {
    /// Run a command in an image, and remove the container when it ends
    #[command(after_help = "\
An image is a name in a registry, oci:DIR[:TAG], oci-archive:FILE or docker-archive:FILE.
The exit code is the program's; or 125 if runbw fails, 126 if the program cannot be run, 127 if
it is not found.

Examples:
  runbw image run -it debian:12 bash
  runbw image run -v .:/src -w /src -e TOKEN rust:1 cargo test
  runbw image run --network none docker-archive:app.tar
  runbw image run --rootfs ./root sh -c 'echo hello'")]
    Run(Box<RunOptions>),

    /// Fetch and unpack an image, and print its id
    #[command(after_help = "\
Examples:
  runbw image pull debian:12
  runbw image pull --platform linux/arm64 alpine
  runbw image pull oci:./layout:v1")]
    Pull {
        #[command(flatten)]
        options: PullOptions,
        /// A name in a registry, oci:DIR[:TAG], oci-archive:FILE or docker-archive:FILE
        image: String,
    },

    /// List the stored images
    #[command(alias = "ls", after_help = "Example:\n  runbw image list --format json")]
    List {
        /// How to print them
        #[arg(short, long, value_enum, default_value = "table")]
        format: Format,
    },

    /// Remove images from the store; containers that use them run on
    #[command(alias = "rm", after_help = "Example:\n  runbw image remove debian:12")]
    Remove {
        /// Names or ids, as `list` shows them
        #[arg(value_name = "IMAGE", required = true)]
        images: Vec<String>,
    },

    /// Write an image out as an OCI bundle, for `runbw run` or another runtime
    #[command(after_help = "\
Example:
  runbw image bundle debian:12 ./demo cat /etc/os-release
  runbw run --bundle ./demo demo")]
    Bundle {
        #[command(flatten)]
        container: Box<ContainerOptions>,
        #[command(flatten)]
        options: PullOptions,
        /// A name in a registry, oci:DIR[:TAG], oci-archive:FILE or docker-archive:FILE
        image: String,
        /// A new or empty directory
        dir: PathBuf,
        /// A command to replace the image's own
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },

    /// What `run --init` starts inside the container
    #[command(hide = true)]
    Init { program: String, arguments: Vec<String> },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

impl ImageCommand {
    pub fn execute(self, runtime: &Runtime) -> Result<u8> {
        match self {
            Self::Run(options) => return Ok(run::run(runtime, &options)),
            Self::Init { program, arguments } => return init::supervise(&program, &arguments),
            Self::Pull { options, image } => {
                let source = image.parse()?;
                let image = pull::pull(&Store::open()?, &source, &options, Policy::Always)?;
                writeln!(io::stdout(), "{}", image.record.id)?;
            }
            Self::List { format } => list(&Store::open()?.records()?, format)?,
            Self::Remove { images } => remove(&Store::open()?, &images)?,
            Self::Bundle { container, options, image, dir, command } => {
                let (source, store) = (image.parse()?, Store::open()?);
                let image = pull::pull(&store, &source, &options, Policy::Missing)?;
                bundle::write(&store, &image, &dir, &container, &command)?;
            }
        }
        Ok(0)
    }
}

fn list(records: &[Record], format: Format) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if let Format::Json = format {
        let entries = records.iter().map(|Record { name, platform, id, size, .. }| {
            json!({"name": name, "platform": platform.to_string(), "id": id, "size": size})
        });
        return writeln!(out, "{}", entries.collect::<Value>());
    }
    writeln!(out, "{:14}{:16}{:12}NAME", "ID", "PLATFORM", "SIZE")?;
    for Record { name, platform, id, size, .. } in records {
        let (platform, size) = (platform.to_string(), DecimalBytes(*size).to_string());
        let line = format!("{:14}{platform:15} {size:12}{name}", id.short());
        writeln!(out, "{}", log::printable(&line))?;
    }
    Ok(())
}

/// Removes nothing unless every one of `images` is there.
fn remove(store: &Store, images: &[String]) -> Result<()> {
    let records = store.records()?;
    let means = |text: &str, record: &Record| {
        let hex = text.strip_prefix("sha256:").unwrap_or(text);
        let is_id = hex == record.id.short() || hex == record.id.hex();
        is_id || text.parse::<Source>().is_ok_and(|source| source.to_string() == record.name)
    };
    for text in images {
        let is_stored = records.iter().any(|record| means(text, record));
        ensure!(is_stored, "no image {text:?} in the store: see `runbw image list`");
    }
    for record in records.iter().filter(|record| images.iter().any(|text| means(text, record))) {
        store.forget(record)?;
    }
    store.collect()
}
