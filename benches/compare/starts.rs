//! Rows that start containers: the headline, other hosts, other configs and large configs.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{
    configs,
    container::{Container, in_parallel},
    driver::{Driver, PROGRAM},
    floor::Floor,
    harness::User,
    host::{self, Host},
    measure::{Bench, Effort, Row, Side, Target, Trial, time, trial},
    site::Site,
};

const TWICE: Target = Target::Ratio(2.0);

pub fn headline(bench: &mut Bench, site: &Site) {
    on(bench, site, Host::default(), &site.busybox, "", Effort::HEADLINE);
    let count = if bench.quick { 20 } else { 200 };
    Host::default().enter(|| {
        let config = configs::podman(site, &site.busybox);
        let row = Row::new(format!("{count} containers, four at a time"), TWICE);
        bench.compare(row.effort(Effort::SINGLE), |side| {
            let arguments = |_| arguments_for(site, side, &config);
            if let Some(all) = (0..count).map(arguments).collect::<Option<Vec<_>>>() {
                let driver = Driver::new(site.program(side));
                return trial(move || {
                    let elapsed =
                        time(|| in_parallel(&all, |args| driver.time(driver.command(args))));
                    driver.assert_ran(count);
                    elapsed
                });
            }
            let runtime = site.runtime(side)?;
            let all: Vec<_> = (0..count).map(|_| Container::new(&runtime, &config)).collect();
            all[0].run();
            runtime.assert_ran(1);
            trial(move || {
                let elapsed = time(|| in_parallel(&all, Container::run));
                runtime.assert_ran(count);
                elapsed
            })
        });
    });
}

pub fn other_hosts(bench: &mut Bench, site: &Site) {
    on(bench, site, Host::default(), &site.debian, " [Debian root]", Effort::USUAL);
    let crowded = Host { extra_mounts: 1000, ..Host::default() };
    on(bench, site, crowded, &site.busybox, " [1,000 host mounts]", Effort::USUAL);
    if host::is_hybrid() {
        let v2 = Host { cgroup_v2: true, ..Host::default() };
        on(bench, site, v2, &site.busybox, " [cgroup v2]", Effort::USUAL);
    }
}

fn on(bench: &mut Bench, site: &Site, host: Host, root: &Path, note: &str, effort: Effort) {
    let row = |name: &str| Row::new(format!("{name}{note}"), TWICE).effort(effort);
    host.enter(|| {
        let (podman, spec) = (configs::podman(site, root), configs::spec(site, root));
        bench.compare(row("`run`, podman's config"), |side| run(site, side, &podman));
        bench.compare(row("`run`, `runc spec` as root"), |side| run(site, side, &spec));
    });
    Host { user: Some(User), ..host }.enter(|| {
        let config = configs::rootless_spec(site, root);
        bench.compare(row("`run`, `runc spec --rootless`"), |side| run(site, side, &config));
    });
    host.enter(|| {
        let config = configs::podman(site, root);
        bench.compare(row("`create`, `start`, wait, `delete`"), |side| {
            let container = Container::new(&site.runtime(side)?, &config);
            trial(move || life(&container).iter().sum())
        });
        bench.compare(row("`exec`"), |side| {
            let container =
                Container::new(&site.runtime(side)?, &configs::sleeping(config.clone()));
            container.run_detached();
            let exec = format!("exec ID {}", PROGRAM.join(" "));
            trial(move || {
                let elapsed = container.time(&exec);
                container.runtime.assert_ran(1);
                elapsed
            })
        });
    });
}

pub fn other_configs(bench: &mut Bench, site: &Site) {
    Host::default().enter(|| {
        for name in [
            "docker",
            "ctr",
            "buildah",
            "podman4-privileged",
            "podman4-pod-member",
            "podman5-rootless",
            "podman5-keep-id",
        ] {
            let config = configs::captured(site, &site.busybox, name);
            let row = Row::new(format!("`run`, config {name}"), Target::Ahead);
            bench.compare(row, |side| run_runtime(site, side, &config));
        }
    });
}

pub fn large_configs(bench: &mut Bench, site: &Site) {
    Host::default().enter(|| {
        let with_binds = |count| {
            let mut config = configs::spec(site, &site.busybox);
            // crun would apply the limit of 1,024 open files before it opens the binds.
            config["process"]["rlimits"] = json!([]);
            let tmpfs = json!({"destination": "/data", "type": "tmpfs", "source": "tmpfs"});
            let binds = (0..count).map(|number| {
                let source = site.path(&format!("sources/{number}"));
                fs::create_dir_all(&source).unwrap();
                json!({"destination": format!("/data/{number}"), "type": "bind", "source": source,
                       "options": ["rbind", "ro"]})
            });
            configs::push(&mut config, "/mounts", [tmpfs].into_iter().chain(binds));
            config
        };
        let with_variables = |count| {
            let mut config = configs::spec(site, &site.busybox);
            let variables = (0..count).map(|number| json!(format!("VARIABLE_{number}=some value")));
            configs::push(&mut config, "/process/env", variables);
            config
        };
        for (names, [small, large]) in [
            (["300 binds", "3,000 binds"], [300, 3000].map(with_binds)),
            (["2,000 variables", "20,000 variables"], [2000, 20_000].map(with_variables)),
        ] {
            let [first, second] =
                names.map(|name| Row::new(format!("`run`, {name}"), Target::Ahead));
            let second = second.scales(&first, 10.0).effort(Effort::SINGLE);
            bench.compare(first, |side| run_runtime(site, side, &small));
            bench.compare(second, |side| run_runtime(site, side, &large));
        }
    });
}

/// The times of `create`, `start`, the wait for the program's end, and `delete`.
pub fn life(container: &Container) -> [f64; 4] {
    let create = container.create();
    let process = container.process();
    let times =
        [create, container.time("start ID"), time(|| process.wait()), container.time("delete ID")];
    container.runtime.assert_ran(1);
    times
}

fn run<'a>(site: &Site, side: Side, config: &Value) -> Option<Trial<'a>> {
    match arguments_for(site, side, config) {
        Some(args) => Driver::new(site.program(side)).runs(move |driver| driver.command(&args)),
        None => run_runtime(site, side, config),
    }
}

fn run_runtime<'a>(site: &Site, side: Side, config: &Value) -> Option<Trial<'a>> {
    let container = Container::new(&site.runtime(side)?, config);
    trial(move || {
        let elapsed = container.run();
        container.runtime.assert_ran(1);
        elapsed
    })
}

/// For the sides that are no runtime, and so take arguments in place of a config.
pub fn arguments_for(site: &Site, side: Side, config: &Value) -> Option<Vec<String>> {
    match side {
        Side::Bwrap => Some(bare_arguments(config)),
        Side::Floor => Some(Floor::of(config).arguments(site)),
        Side::Runbw | Side::Crun | Side::Runc => None,
    }
}

/// For bubblewrap with the config's root and new namespaces, `/proc` and `/dev`, and nothing else.
fn bare_arguments(config: &Value) -> Vec<String> {
    let root = config["root"]["path"].as_str().unwrap();
    let mut args = ["--as-pid-1", "--bind", root, "/", "--proc", "/proc", "--dev", "/dev"]
        .map(String::from)
        .to_vec();
    for space in config["linux"]["namespaces"].as_array().unwrap() {
        match space["type"].as_str().unwrap() {
            _ if space.get("path").is_some() => {}
            "mount" => {}
            "network" => args.push("--unshare-net".into()),
            kind => args.push(format!("--unshare-{kind}")),
        }
    }
    args.extend(PROGRAM.map(String::from));
    args
}
