//! `runbw doctor`: tries what runbw needs, and prints the cure for each lack.

mod cures;
mod trial;

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};

use self::trial::Trials;
use crate::config::ids::IdMaps;
use crate::host::caller::Caller;
use crate::image::owners;
use crate::process::userns;
use crate::{bwrap, log};

/// The exit code: 1 if no container can run, whatever else is lacking.
pub fn run() -> Result<u8> {
    let caller = Caller::current();
    let has_bwrap = report("bubblewrap", bubblewrap(), Lack::Fatal, cures::BUBBLEWRAP)?;
    let cure = cures::user_namespaces().unwrap_or(cures::CONFINED.into());
    let lack = if caller.is_privileged() { Lack::Costs("id mappings") } else { Lack::Fatal };
    let made = userns::create(&IdMaps::caller_as(0, 0)).map(|_| "can be made");
    let has_namespaces = report("user namespaces", made, lack, &cure)?;
    if !has_bwrap || !(has_namespaces || caller.is_privileged()) {
        return Ok(1);
    }

    let trials = Trials::new(caller)?;
    let ran = trials.plain().map(|()| "run, with /proc and seccomp");
    if !report("containers", ran, Lack::Fatal, &cure)? {
        return Ok(1);
    }
    if caller.uid != 0 {
        let lack = Lack::Costs("a second user in a container");
        report("subordinate ids", subordinate_ids(&trials), lack, cures::SUBORDINATE_IDS)?;
    }
    let mounted = trials.on_overlay().map(|()| "mounts in the image store");
    report("overlay", mounted, Lack::Costs("`runbw image run`"), cures::OVERLAY)?;
    let cure = if caller.real_root { cures::CGROUPS_FOR_ROOT } else { cures::CGROUPS_FOR_USERS };
    report("cgroups", cgroups(&trials), Lack::Costs("limits, pause, update and events"), cure)?;
    Ok(0)
}

fn bubblewrap() -> Result<String> {
    let path = bwrap::command::find()?;
    let version = bwrap::version(&path).with_context(|| format!("{path:?} gives no version"))?;
    let found = format!("{path:?} is version {}.{}", version.0, version.1);
    ensure!(version >= (0, 8), found);
    ensure!(path.metadata()?.mode() & libc::S_ISUID == 0, "{path:?} is setuid");
    Ok(found)
}

fn subordinate_ids(trials: &Trials) -> Result<String> {
    let maps = owners::granted().context("no range in /etc/subuid and /etc/subgid")?;
    trials.with_ids(&maps)?;
    let count: u64 = maps.uid.iter().map(|range| u64::from(range.size)).sum();
    Ok(format!("{} uids besides your own", count - 1))
}

fn cgroups(trials: &Trials) -> Result<&'static str> {
    let direct = trials.with_limit(false).map(|()| "take limits");
    let through_systemd = || trials.with_limit(true).map(|()| "take limits, with --systemd-cgroup");
    direct.or_else(|error| through_systemd().or(Err(error)))
}

enum Lack {
    Fatal,
    /// Names what will not work.
    Costs(&'static str),
}

/// Prints one check's outcome, and returns whether it passed.
fn report(name: &str, outcome: Result<impl AsRef<str>>, lack: Lack, cure: &str) -> Result<bool> {
    let text = match &outcome {
        Ok(found) => format!("ok       {name}: {}", found.as_ref()),
        Err(error) => {
            let cause = log::printable(&log::describe(error));
            let text = match lack {
                Lack::Fatal => format!("FAILED   {name}: {cause}\n{cure}"),
                Lack::Costs(what) => {
                    format!("lacking  {name}: {cause}\nNeeded only for {what}.\n{cure}")
                }
            };
            text.replace('\n', "\n         ")
        }
    };
    writeln!(io::stdout(), "{text}")?;
    Ok(outcome.is_ok())
}
