//! `explain`: a bundle's plan, in words. It names variables, and never gives their values.

use anyhow::Result;

use crate::bwrap::command::{self, Sandbox};
use crate::config::Bundle;
use crate::config::ids::IdRange;
use crate::config::mount::Mount;
use crate::config::namespaces::Kind;
use crate::config::text::ContainerPath;
use crate::lifecycle::Runtime;
use crate::plan::Plan;
use crate::plan::root::DevicePlan;
use crate::{log, seccomp};

pub fn describe(bundle: &Bundle, runtime: &Runtime) -> Result<String> {
    let (mut plan, scaffold) = Plan::new(bundle, &runtime.caller)?;
    plan.process.env.settle()?;
    let (caller, id_maps) = (&runtime.caller, plan.namespaces.id_maps.as_ref());
    let arguments = command::arguments(&Sandbox { scaffold: &scaffold, caller, id_maps });
    let words = [command::find()?.into()].into_iter().chain(arguments);
    let names = plan.process.env.iter().map(|variable| String::from_utf8_lossy(variable.name()));
    let sections = [
        ("Program", vec![list(plan.process.args.iter().map(|word| quoted(word)))]),
        ("Command", vec![list(words.map(|word| quoted(&word.to_string_lossy())))]),
        ("Variables, sent on fd 4", vec![list(names.map(|name| quoted(&name)))]),
        ("Mounts, in order", mounts(bundle, &plan)),
        ("Isolation", isolation(bundle, &plan)?),
    ];
    let section = |(title, lines): (&str, Vec<String>)| {
        lines.iter().fold(title.to_owned(), |text, line| text + "\n  " + &log::printable(line))
    };
    Ok(sections.map(section).join("\n\n"))
}

fn mounts(bundle: &Bundle, plan: &Plan) -> Vec<String> {
    let root = &plan.root;
    let access = |read_only| if read_only { "read-only" } else { "writable" };
    let mount = |Mount { destination, fs_type, source, options, .. }: &Mount| {
        let origin = match options.bind {
            _ if options.remount => "remount".into(),
            Some(_) => format!("bind of {}", bundle.dir.join(source).display()),
            None => fs_type.to_string(),
        };
        let read_only = options.attributes.read_only() || options.recursive_attributes.read_only();
        format!("{:20} {origin}, {}", destination.display(), access(read_only))
    };
    let paths = |paths: &mut dyn Iterator<Item = &ContainerPath>| {
        list(paths.map(|path| quoted(&path.to_string_lossy())))
    };
    let devices = root.devices.iter().flatten();
    let mut devices =
        devices.map(|(DevicePlan::Make(device) | DevicePlan::Bind(device))| &device.path);
    let mut lines =
        vec![format!("{:20} {}, {}", "/", root.host_path.display(), access(root.read_only))];
    lines.extend(bundle.config.mounts.iter().map(mount));
    lines.push(format!("devices: {}", paths(&mut devices)));
    lines.push(format!("then read-only: {}", paths(&mut root.readonly_paths.iter())));
    lines.push(format!("then masked: {}", paths(&mut root.masked_paths.iter())));
    lines
}

fn isolation(bundle: &Bundle, plan: &Plan) -> Result<Vec<String>> {
    let (linux, all, process) = (&bundle.config.linux, &plan.namespaces, &plan.process);
    let kinds = |is: &dyn Fn(Kind) -> bool| {
        list(Kind::ALL.into_iter().filter(|&k| is(k)).map(|k| k.to_string()))
    };
    let range = |range: &IdRange| format!("{}:{}:{}", range.container, range.host, range.size);
    let (uids, gids) = all.id_maps.clone().map(|maps| (maps.uid, maps.gid)).unwrap_or_default();
    let filter = linux.seccomp.as_ref().map(seccomp::compile).transpose()?;
    let capabilities = process.capabilities.unwrap_or_default();
    let labels =
        [&process.apparmor_profile, &process.selinux_label].into_iter().filter(|l| !l.is_empty());
    Ok(vec![
        format!("new namespaces: {}", kinds(&|kind| all.is_new(kind))),
        format!("joined namespaces: {}", kinds(&|kind| all.has(kind) && !all.is_new(kind))),
        format!("shared with you: {}", kinds(&|kind| !all.has(kind))),
        format!("user: {}:{}", process.user.uid, process.user.gid),
        format!("mapped uids (container:host:size): {}", list(uids.iter().map(range))),
        format!("mapped gids: {}", list(gids.iter().map(range))),
        format!("capabilities: {}", list(capabilities.effective.names())),
        format!("capabilities at most: {}", list(capabilities.bounding.names())),
        format!(
            "setuid programs: {}",
            if process.no_new_privileges { "no effect" } else { "work" }
        ),
        format!(
            "seccomp: {}",
            list(filter.map(|filter| format!("{} instructions", filter.program.len())))
        ),
        format!("security labels: {}", list(labels.map(|label| quoted(label)))),
        format!(
            "cgroupsPath: {}",
            list(Some(quoted(&linux.cgroups_path)).filter(|_| !linux.cgroups_path.is_empty()))
        ),
    ])
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().reduce(|text, item| text + " " + &item).unwrap_or("none".into())
}

/// As a shell would need it.
fn quoted(word: &str) -> String {
    let is_plain =
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "/._-+=:,@%".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
