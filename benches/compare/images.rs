//! `runbw image run` beside rootless podman on crun, which takes crun's column.

use std::{
    cell::LazyCell,
    fs,
    net::TcpStream,
    os::unix::fs::chown,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use tempfile::TempDir;

use crate::{
    configs,
    driver::{Driver, PROGRAM},
    engines::{podman_command, podman_driver},
    floor::Floor,
    harness::{Subordinate, eventually},
    host::{Background, Host},
    measure::{Bench, Effort, Row, Side, Target, Trial, trial},
    memory::peak,
    site::{self, Site},
};

/// On the loopback device of the benchmark's own network namespace.
const REGISTRY: &str = "127.0.0.1:5000";

pub fn rows(bench: &mut Bench, site: &Site) {
    against_podman(bench, site);
    Host::default().enter(|| memory(bench, site));
}

fn against_podman(bench: &mut Bench, site: &Site) {
    let dir = &site.path("images");
    fs::create_dir(dir).unwrap();
    chown(dir, Some(Subordinate.id()), Some(Subordinate.id())).unwrap();
    let (root, tree) =
        if bench.quick { ("busybox", &site.busybox) } else { ("debian", &site.debian) };
    Host { user: Some(Subordinate), ..Host::default() }.enter(|| {
        let registry = LazyCell::new(|| publish(dir, root));
        for (kind, source) in [
            ("a registry", format!("{REGISTRY}/box:latest")),
            ("`oci:`", "oci:oci:latest".into()),
            ("`oci-archive:`", "oci-archive:oci.tar".into()),
            ("`docker-archive:`", "docker-archive:docker.tar".into()),
        ] {
            let row = |when, ratio| {
                Row::new(
                    format!("`image run` against podman, {when} [{kind}]"),
                    Target::Ratio(ratio),
                )
            };
            let source = &[source.as_str()];
            bench.compare(row("first", 2.0).effort(Effort::SINGLE), |side| {
                Runner::exists_for(side).then(|| LazyCell::force(&registry))?;
                trial(move || Runner::new(site, side, dir).run(source))
            });
            bench.compare(row("later", 20.0).effort(Effort::SLOW), |side| {
                if side == Side::Floor {
                    return floor(site, tree, dir);
                }
                Runner::exists_for(side).then(|| LazyCell::force(&registry))?;
                let runner = Runner::new(site, side, dir);
                runner.run(source);
                trial(move || runner.run(source))
            });
        }
        let row = Row::new("`image run` against podman [`--rootfs`]", Target::Ratio(20.0));
        bench.compare(row.effort(Effort::SLOW), |side| {
            if side == Side::Floor {
                return floor(site, &site.busybox, dir);
            }
            Runner::exists_for(side).then_some(())?;
            let runner = Runner::new(site, side, dir);
            site::prepare(dir, &format!("cp -RT {} rootfs", site.busybox.display()));
            // podman, too, is asked to write to an overlay.
            let path =
                format!("{}/rootfs{}", dir.display(), if side == Side::Crun { ":O" } else { "" });
            runner.run(&["--rootfs", &path]);
            trial(move || runner.run(&["--rootfs", &path]))
        });
    });
}

/// A rootless container on the host's network, with an overlay on `root`.
fn floor<'a>(site: &Site, root: &Path, dir: &Path) -> Option<Trial<'a>> {
    Floor::of_image(&configs::rootless_spec(site, root), dir).trial(site)
}

/// The first run, which unpacks busybox and a layer on top of it.
fn memory(bench: &mut Bench, site: &Site) {
    let (size, count) = if bench.quick { ("64M", 5000) } else { ("1G", 100_000) };
    for (name, fill) in [
        ("a small image", "touch file".to_owned()),
        ("1 GiB", format!("head -c {size} /dev/urandom >file")),
        ("100,000 files", format!("seq {count} | split -l 1 -a 6")),
    ] {
        let row = Row::new(format!("Memory: first `image run` [{name}]"), Target::Below(64.0));
        bench.compare(row.unit("MiB").effort(Effort::SINGLE), |side| {
            let driver = (side == Side::Runbw).then(|| Driver::new(site.program(side)))?;
            let dir = tempfile::tempdir_in(site.path("")).unwrap();
            let layer =
                format!("mkdir top; (cd top; {fill}); umoci insert --image oci:latest top /top");
            site::prepare(dir.path(), &(site::image_script("busybox") + &layer));
            trial(move || {
                let home = tempfile::tempdir_in(&dir).unwrap();
                let mut run = driver.command(["image", "run", "oci:oci"]);
                run.args(PROGRAM).current_dir(&dir).env("HOME", home.path());
                let peak = peak(|| driver.time(run));
                driver.assert_ran(1);
                peak / 1024.0
            })
        });
    }
}

/// Puts the image into each kind of source, and leaves the registry running.
fn publish(dir: &Path, root: &str) -> Background {
    let config = format!(
        "version: 0.1\nhttp: {{addr: '{REGISTRY}'}}\nstorage: {{filesystem: {{rootdirectory: '{}'}}}}",
        dir.join("registry").display()
    );
    fs::write(dir.join("registry.yml"), config).unwrap();
    let mut serve = Command::new("docker-registry");
    serve.arg("serve").arg(dir.join("registry.yml")).stdout(Stdio::null()).stderr(Stdio::null());
    let registry = Background::start(&mut serve);
    eventually("the registry listens", || TcpStream::connect(REGISTRY).is_ok());
    let copies = format!(
        "skopeo copy oci:oci:latest oci-archive:oci.tar
         skopeo copy oci:oci:latest docker-archive:docker.tar:box:latest
         skopeo copy --dest-tls-verify=false oci:oci:latest docker://{REGISTRY}/box:latest"
    );
    site::prepare(dir, &(site::image_script(root) + &copies));
    registry
}

/// runbw or podman, with an empty store on disk.
struct Runner {
    driver: Driver,
    /// What podman runs containers with; none if this is runbw.
    crun: Option<PathBuf>,
    sources: PathBuf,
    home: TempDir,
}

impl Runner {
    fn exists_for(side: Side) -> bool {
        matches!(side, Side::Runbw | Side::Crun)
    }

    fn new(site: &Site, side: Side, sources: &Path) -> Self {
        let (driver, crun) = match side {
            Side::Runbw => (Driver::new(site.program(side)), None),
            _ => (podman_driver(), Some(site.program(side).to_owned())),
        };
        let home = tempfile::tempdir_in(sources).unwrap();
        let runner = Self { driver, crun, sources: sources.to_owned(), home };
        if runner.crun.is_some() {
            // podman sets up its database and its lasting user namespace once for each login.
            runner.driver.time(runner.command(&["info", "--format={{.Store.GraphDriverName}}"]));
            assert_eq!(
                runner.driver.take_output(),
                "overlay\n",
                "podman fell back to a slow store"
            );
        }
        runner
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = match &self.crun {
            Some(crun) => podman_command(&self.driver, crun),
            None => self.driver.command(["image"]),
        };
        command.args(args).current_dir(&self.sources).env("USER", Subordinate.name());
        command.env("HOME", self.home.path()).env("XDG_RUNTIME_DIR", self.driver.path(""));
        command
    }

    fn run(&self, source: &[&str]) -> f64 {
        let mut run = self.command(&["run", "--rm", "--network=host"]);
        run.args(self.crun.as_ref().map(|_| "--tls-verify=false")).args(source).args(PROGRAM);
        let elapsed = self.driver.time(run);
        self.driver.assert_ran(1);
        elapsed
    }
}

impl Drop for Runner {
    /// The store's files belong to subordinate ids, so only a user namespace can remove them.
    fn drop(&mut self) {
        // podman tidies up in the background, and may add a file meanwhile.
        let script = "for try in 1 2 3 4 5; do
            unshare --map-auto --map-root-user find . -mindepth 1 -delete && exit; sleep 0.2
        done; false";
        site::prepare(self.home.path(), script);
    }
}
