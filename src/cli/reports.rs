//! The output of `state` and `list`.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::config::{Annotations, OCI_VERSION};
use crate::lifecycle::Runtime;
use crate::log;
use crate::process::{passwd, root::Root};
use crate::state::{Container, ContainerId, Record, Status};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct State<'a> {
    oci_version: &'static str,
    id: ContainerId,
    pid: i32,
    status: Status,
    bundle: PathBuf,
    rootfs: PathBuf,
    created: String,
    #[serde(skip_serializing_if = "Annotations::is_empty")]
    annotations: Annotations,
    owner: &'a str,
}

impl<'a> State<'a> {
    fn of(container: Container, owner: &'a str) -> Result<Self> {
        let status = container.status()?;
        let Record { id, bundle, rootfs, created, annotations, first_process, .. } =
            container.record;
        let pid = first_process.filter(|_| status != Status::Stopped).map_or(0, |first| first.pid);
        Ok(Self {
            oci_version: OCI_VERSION,
            id,
            pid,
            status,
            bundle,
            rootfs,
            created,
            annotations,
            owner,
        })
    }
}

/// A reader that has left, as `head` does, ends runbw as SIGPIPE would.
pub fn print(text: impl Display) -> Result<()> {
    match io::stdout().write_all(format!("{text}\n").as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(141),
        written => written.context("write to standard output"),
    }
}

pub fn state(runtime: &Runtime, id: &ContainerId) -> Result<()> {
    print(serde_json::to_string_pretty(&State::of(runtime.store.load(id)?, &owner(runtime))?)?)
}

pub fn list(runtime: &Runtime, format: Format, quiet: bool) -> Result<()> {
    if quiet {
        let ids = runtime.store.describe_each(|container| Some(container.record.id.to_string()))?;
        return if ids.is_empty() { Ok(()) } else { print(ids.join("\n")) };
    }
    let owner = owner(runtime);
    let states = runtime.store.describe_each(|container| {
        State::of(container, &owner).inspect_err(|error| log::warn(log::describe(error))).ok()
    })?;
    if format == Format::Json {
        // As runc does, this prints `null` for none.
        return print(serde_json::to_string(&Some(states).filter(|all| !all.is_empty()))?);
    }
    let heading = ["ID", "PID", "STATUS", "BUNDLE", "CREATED", "OWNER"].map(String::from);
    let rows = states.iter().map(|State { id, pid, status, bundle, created, owner, .. }| {
        let cells: [&dyn Display; 6] = [id, pid, status, &bundle.display(), created, owner];
        cells.map(|cell| log::printable(&cell.to_string()))
    });
    print(table(&[heading].into_iter().chain(rows).collect::<Vec<_>>()))
}

/// The store holds only its owner's containers.
fn owner(runtime: &Runtime) -> String {
    let uid = runtime.caller.uid;
    match Root::current().ok().and_then(|root| passwd::look_up(&root, uid)) {
        Some(account) => String::from_utf8_lossy(&account.name).into_owned(),
        None => format!("#{uid}"),
    }
}

fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count() + 3).fold(12, usize::max);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}"));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
