//! The v1 devices controller.

use std::path::Path;

use anyhow::{Context, Result};
use rustix::io::Errno;

use super::{Class, Devices, Policy};
use crate::cgroup::files;
use crate::config::resources::{Access, DeviceNumber};

/// Where the default is to allow, the kernel does not show the exceptions.
pub fn read(dir: &Path) -> Result<Policy> {
    let list = files::read(dir, "devices.list")?;
    if list.starts_with('a') {
        return Ok(Policy { allows_by_default: true, exceptions: Vec::new() });
    }
    let parse = |line: &str| {
        let mut words = line.split([' ', ':']);
        let class = if words.next()? == "b" { Class::Block } else { Class::Char };
        let mut number = || Some(DeviceNumber(words.next()?.parse().ok()));
        let devices = Devices { class, major: number()?, minor: number()? };
        Some((devices, Access::try_from(words.next()?.to_owned()).ok()?))
    };
    let exceptions = list.lines().map(parse).collect::<Option<_>>();
    Ok(Policy { allows_by_default: false, exceptions: exceptions.context("odd devices.list")? })
}

pub fn write(dir: &Path, old: Option<&Policy>, new: &Policy) -> Result<()> {
    let (default_file, exception_file) = match new.allows_by_default {
        true => ("devices.allow", "devices.deny"),
        false => ("devices.deny", "devices.allow"),
    };
    let line =
        |&(devices, access): &(Devices, Access)| format!("{devices} {}", String::from(access));
    let same_default = old.filter(|old| old.allows_by_default == new.allows_by_default);
    // Starting afresh would cut running processes off from their devices for a moment.
    let old = same_default.filter(|old| !old.allows_by_default);
    if old.is_none() {
        match files::write(dir, default_file, "a") {
            // The kernel will not reset a cgroup that has children. Its old denials then stay.
            Err(error) if same_default.is_some() && files::errno(&error) == Some(Errno::INVAL) => {}
            reset => reset?,
        }
    }
    files::write_each(dir, exception_file, new.exceptions.iter().map(line))?;
    let Some(old) = old else { return Ok(()) };
    let withdrawn = old.exceptions.iter().filter_map(|&(devices, access)| {
        let kept = new.exceptions.iter().find(|(kept, _)| *kept == devices);
        let lost = access.0 & !kept.map_or(0, |(_, access)| access.0);
        (lost != 0).then(|| line(&(devices, Access(lost))))
    });
    files::write_each(dir, default_file, withdrawn)
}
