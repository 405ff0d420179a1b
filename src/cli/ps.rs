//! `ps`: the rows of the host's ps(1) that are a container's processes.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::reports::{Format, print};
use crate::host::programs::find_program;
use crate::lifecycle::Runtime;
use crate::log;
use crate::members::Members;
use crate::state::ContainerId;

pub fn ps(runtime: &Runtime, id: &ContainerId, format: Format, options: &[String]) -> Result<()> {
    let pids = Members::of(&runtime.store.load(id)?, &runtime.store).pids()?;
    let pids: Vec<_> = pids.into_iter().map(|pid| pid.as_raw_pid()).collect();
    if format == Format::Json {
        return print(serde_json::to_string(&pids)?);
    }
    let options = options.strip_prefix(&["--".into()]).unwrap_or(options);
    let mut command =
        Command::new(find_program("ps").context("the table takes ps(1); try --format json")?);
    command.args(options).args(options.is_empty().then_some("-ef")).stderr(Stdio::inherit());
    let output = command.output().context("run ps")?;
    ensure!(output.status.success(), "ps failed");
    let text = String::from_utf8_lossy(&output.stdout);
    let (heading, rows) = text.split_once('\n').unwrap_or_default();
    let column = heading.split_whitespace().position(|name| name == "PID");
    let column = column.context("the output of ps has no PID column")?;
    let pid_in = |row: &str| row.split_whitespace().nth(column)?.parse().ok();
    let rows = rows.lines().filter(|row| pid_in(row).is_some_and(|pid| pids.contains(&pid)));
    print([heading].into_iter().chain(rows).map(log::printable).collect::<Vec<_>>().join("\n"))
}
