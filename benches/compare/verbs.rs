//! Rows for the remaining verbs, for a crowded state directory, the sweep and seccomp.

use std::{cell::LazyCell, process::Command};

use serde_json::json;

use crate::{
    configs,
    container::{Container, in_parallel},
    harness::User,
    host::{Background, Host},
    measure::{Bench, Effort, Row, Side, Target, Trial, trial},
    site::{Site, compile},
    starts::life,
};

pub fn one_container(bench: &mut Bench, site: &Site) {
    let row = |name: &str| Row::new(name, Target::Ahead);
    Host::default().enter(|| {
        let config = configs::podman(site, &site.busybox);
        for (name, stage) in [("Verb `create`", 0), ("Verb `start`", 1), ("Verb `delete`", 3)] {
            bench.compare(row(name), |side| {
                let container = Container::new(&site.runtime(side)?, &config);
                trial(move || life(&container)[stage])
            });
        }
        let config = configs::sleeping(config);
        bench.compare(row("Verb `delete --force`, running"), |side| {
            let container = Container::new(&site.runtime(side)?, &config);
            trial(move || force_delete(&container))
        });
        let running = |side| {
            let container = Container::new(&site.runtime(side)?, &config);
            container.run_detached();
            Some(container)
        };
        bench.compare(row("Verb `pause` and `resume`"), |side| {
            let container = running(side)?;
            trial(move || container.time("pause ID") + container.time("resume ID"))
        });
        for (name, words, output) in [
            ("ps", "ps --format json ID", "["),
            ("update", "update --pids-limit 100 ID", ""),
            ("kill --all", "kill --all ID CONT", ""),
            ("features", "features", "ociVersionMax"),
        ] {
            let row = row(&format!("Verb `{name}`"));
            bench.compare(row, |side| asking(running(side)?, words, output));
        }
        bench.compare(Row::new("Verb `events --stats`, which crun lacks", Target::None), |side| {
            (side != Side::Crun).then(|| asking(running(side)?, "events --stats ID", "pids"))?
        });
    });
}

pub fn many_containers(bench: &mut Bench, site: &Site) {
    let (count, label) = if bench.quick { (50, "50") } else { (1000, "1,000") };
    Host::default().enter(|| {
        let config = configs::sleeping(configs::spec(site, &site.busybox));
        let config = configs::without_namespace(config, "network");
        let crowds = LazyCell::new(|| {
            [Side::Runbw, Side::Crun, Side::Runc].map(|side| {
                let runtime = site.runtime(side).unwrap();
                let all: Vec<_> = (0..count).map(|_| Container::new(&runtime, &config)).collect();
                in_parallel(&all, Container::run_detached);
                all
            })
        });
        for (verb, words, running, effort) in [
            ("state", "state ID", 1, Effort::USUAL),
            ("kill", "kill ID CONT", 0, Effort::USUAL),
            ("list", "list", count, Effort::SLOW),
        ] {
            let row = Row::new(format!("`{verb}`, among {label} containers"), Target::Ahead);
            bench.compare(row.effort(effort), |side| {
                let container = &crowds.get(side as usize)?[count / 2];
                trial(move || {
                    let elapsed = container.time(words);
                    assert_eq!(container.runtime.take_output().matches("running").count(), running);
                    elapsed
                })
            });
        }
        for crowd in LazyCell::get(&crowds).into_iter().flatten() {
            in_parallel(crowd, Container::end);
        }
    });
}

/// `delete` with no pid namespace and no cgroup, where runbw looks at each of the user's processes.
/// runc and crun do not, so they have no figure.
pub fn sweep(bench: &mut Bench, site: &Site) {
    let (count, label) = if bench.quick { (500, "500") } else { (5000, "5,000") };
    let row = |label| Row::new(format!("Sweep in `delete`, among {label} processes"), Target::None);
    let rows = [(100, row("100")), (count, row(label).scales(&row("100"), count as f64 / 100.0))];
    Host { user: Some(User), ..Host::default() }.enter(|| {
        let config = configs::sleeping(configs::rootless_spec(site, &site.busybox));
        let mut config = configs::without_namespace(config, "pid");
        // A new proc needs a pid namespace.
        config["mounts"][0] =
            json!({"destination": "/proc", "type": "bind", "source": "/proc", "options": ["rbind"]});
        for (count, row) in rows {
            let others = LazyCell::new(|| {
                let sleep = || Command::new(site.busybox.join("bin/sleep"));
                (0..count).map(|_| Background::start(sleep().arg("3600"))).collect::<Vec<_>>()
            });
            bench.compare(row.effort(Effort::SLOW), |side| {
                let runbw = site.runtime(side).filter(|_| side == Side::Runbw)?;
                LazyCell::force(&others);
                let container = Container::new(&runbw, &config);
                trial(move || force_delete(&container))
            });
        }
    });
}

pub fn system_calls(bench: &mut Bench, site: &Site) {
    Host::default().enter(|| {
        let program = LazyCell::new(|| compile(&site.path("syscalls"), include_str!("syscalls.c")));
        for (call, args) in [("getppid", &["/loop"][..]), ("personality", &["/loop", "checked"])] {
            let row =
                Row::new(format!("System call `{call}` under podman's profile"), Target::Level);
            bench.compare(row.unit("ns").effort(Effort::SLOW), |side| {
                let mut config = configs::with_args(configs::podman(site, &site.busybox), args);
                let bind = json!({"destination": "/loop", "type": "bind", "source": *program,
                                  "options": ["bind"]});
                configs::push(&mut config, "/mounts", [bind]);
                let container = Container::new(&site.runtime(side)?, &config);
                trial(move || {
                    container.run();
                    container.runtime.take_output().trim().parse().unwrap()
                })
            });
        }
    });
}

fn asking<'a>(container: Container, words: &'a str, output: &'a str) -> Option<Trial<'a>> {
    trial(move || {
        let elapsed = container.time(words);
        assert!(container.runtime.take_output().contains(output), "{words} lacks {output:?}");
        elapsed
    })
}

fn force_delete(container: &Container) -> f64 {
    container.run_detached();
    let process = container.process();
    let elapsed = container.time("delete --force ID");
    process.wait();
    assert!(!container.exists());
    elapsed
}
