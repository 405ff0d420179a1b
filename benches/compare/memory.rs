//! Memory, summed over every process that a runtime has.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::Duration,
};

use rustix::{
    process::setpriority_process,
    thread::{CpuSet, gettid, sched_getcpu, sched_setaffinity},
};
use serde_json::Value;

use crate::{
    configs,
    container::Container,
    driver::Driver,
    harness::eventually,
    host::{Background, Host},
    measure::{Bench, Effort, Row, Side, Target, Trial, trial},
    site::Site,
    starts::arguments_for,
};

pub fn rows(bench: &mut Bench, site: &Site) {
    Host::default().enter(|| {
        let config = configs::podman(site, &site.busybox);
        let row = |name: &str| Row::new(name, Target::Level).unit("KiB");
        bench.compare(row("Memory: peak of `run`"), |side| {
            if let Some(args) = arguments_for(site, side, &config) {
                let driver = Driver::new(site.program(side));
                return trial(move || peak(|| driver.time(driver.command(&args))));
            }
            let container = Container::new(&site.runtime(side)?, &config);
            trial(move || {
                let peak = peak(|| container.run());
                container.runtime.assert_ran(1);
                peak
            })
        });
        let config = configs::sleeping(config.clone());
        let each = |state| row(&format!("Memory: each {state} container")).effort(Effort::SINGLE);
        bench.compare(each("created"), |side| {
            resident(site, side, &config, |container| {
                container.create();
                None
            })
        });
        bench.compare(each("detached"), |side| {
            resident(site, side, &config, |container| {
                container.run_detached();
                None
            })
        });
        bench.compare(each("foreground"), |side| {
            resident(site, side, &config, |container| {
                let before = programs();
                let mut run = container.command("run --bundle BUNDLE --pid-file PID ID");
                let run = Background::start(&mut run);
                eventually("the program runs", || programs() > before);
                Some(run)
            })
        });
    });
}

/// The most KiB that the processes made by `work` held together.
///
/// They share one CPU with the sampler, which outranks them, so they stand still while it looks.
/// The container's own process is the exception: every runtime frees it of its caller's affinity.
pub fn peak(work: impl FnOnce() -> f64 + Send) -> f64 {
    let others = processes().collect();
    let mut cpu = CpuSet::new();
    cpu.set(sched_getcpu());
    let settle = |nice| {
        sched_setaffinity(None, &cpu).unwrap();
        setpriority_process(Some(gettid()), nice).unwrap();
    };
    thread::scope(|scope| {
        let sampler = scope.spawn(|| {
            settle(-20);
            let worker = scope.spawn(|| {
                settle(19);
                work()
            });
            let mut peak = 0;
            while !worker.is_finished() {
                peak = peak.max(proportional_size(&others));
                thread::sleep(Duration::from_micros(200));
            }
            worker.join().unwrap();
            peak
        });
        sampler.join().unwrap() as f64
    })
}

/// The KiB that each of ten containers costs in processes and state files, its program aside.
fn resident<'a>(
    site: &Site,
    side: Side,
    config: &'a Value,
    start: fn(&Container) -> Option<Background>,
) -> Option<Trial<'a>> {
    let runtime: Arc<Driver> = site.runtime(side)?;
    // Whatever a runtime keeps for all its containers, such as crun's seccomp cache, is not counted.
    Container::new(&runtime, &configs::with_args(config.clone(), &["/bin/true"])).run();
    trial(move || {
        let (others, stored) = (processes().collect(), disk_size(&runtime.path("state")));
        let containers: Vec<_> = (0..10).map(|_| Container::new(&runtime, config)).collect();
        let foreground: Vec<_> = containers.iter().filter_map(start).collect();
        thread::sleep(Duration::from_millis(50));
        let total = proportional_size(&others) + disk_size(&runtime.path("state")) - stored;
        if foreground.is_empty() {
            containers.iter().for_each(Container::end);
        }
        for (container, mut run) in containers.iter().zip(foreground) {
            container.time("kill ID KILL");
            run.0.wait().unwrap();
        }
        total as f64 / containers.len() as f64
    })
}

fn processes() -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let pids = entries.filter(|entry| entry.file_name().as_encoded_bytes()[0].is_ascii_digit());
    pids.map(|entry| entry.path())
}

fn is_program(process: &Path) -> bool {
    fs::read(process.join("comm")).is_ok_and(|name| name == b"sleep\n" || name == b"echo\n")
}

fn programs() -> usize {
    processes().filter(|process| is_program(process)).count()
}

/// The summed PSS, in KiB, of all processes but `others` and the containers' programs.
fn proportional_size(others: &HashSet<PathBuf>) -> u64 {
    let counted = processes().filter(|process| !others.contains(process) && !is_program(process));
    // A vfork child shares its parent's memory and reports the very same text; this program's own
    // vfork children are no runtime yet.
    let own = std::env::current_exe().unwrap();
    let reports: HashSet<_> = counted
        .filter(|process| fs::read_link(process.join("exe")).is_ok_and(|exe| exe != own))
        .filter_map(|process| fs::read_to_string(process.join("smaps_rollup")).ok())
        .collect();
    let lines = reports.iter().flat_map(|report| report.lines());
    let sizes = lines.filter_map(|line| line.strip_prefix("Pss:")?.strip_suffix("kB"));
    sizes.map(|size| size.trim().parse::<u64>().unwrap()).sum()
}

fn disk_size(path: &Path) -> u64 {
    use std::os::unix::fs::MetadataExt;
    let own = fs::symlink_metadata(path).unwrap().blocks() / 2;
    let entries = fs::read_dir(path).into_iter().flatten();
    own + entries.map(|entry| disk_size(&entry.unwrap().path())).sum::<u64>()
}
