//! Assembling the container's root inside the scaffold.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::io::Errno;

use super::masks::{self, Masks};
use super::sources::{Source, Sources};
use super::{devices, mounts, tmpfs};
use crate::bwrap::scaffold;
use crate::config::mount_options::{Propagation, Sharing};
use crate::config::text::{ContainerPath, Text};
use crate::plan::root::{DevicePlan, MountPlan, Origin, RootPlan};
use crate::process::root::{Entry, Root};
use crate::state::Tag;
use crate::sys;
use crate::sys::mount::{Change, Depth};

pub struct Rootfs<'a> {
    plan: &'a RootPlan,
    root: Root,
    /// The mounts on /dev, /proc and /sys. Paths in them start from these handles, so that the
    /// image cannot move a mount point aside and leave the mount unmasked.
    pinned: Vec<(&'a ContainerPath, Root)>,
    /// Mounts that become read-only once nothing more is created in them.
    to_seal: Vec<OwnedFd>,
}

impl<'a> Rootfs<'a> {
    pub fn assemble(plan: &'a RootPlan, mut sources: Sources, marks: &[Tag]) -> Result<Self> {
        let covers_root = |mount: &MountPlan| mount.destination.is("/") && !mount.options.remount;
        let overlay = plan.mounts.first().filter(|mount| covers_root(mount));
        let root = attach_root(plan, overlay.and_then(|_| sources.mounts.remove(&0)))
            .with_context(|| format!("root.path: mount {:?}", plan.host_path))?;
        let mut rootfs = Self { plan, root, pinned: Vec::new(), to_seal: Vec::new() };
        let mut marks = Some(marks);
        for (index, mount) in plan.mounts.iter().enumerate().skip(overlay.iter().len()) {
            let source = sources.mounts.remove(&index);
            // Beneath another mount, the marks show in the mount table and nowhere else.
            let hidden = marks.take_if(|_| mount.shows_kernel()).unwrap_or_default();
            rootfs
                .mark(&mount.destination, hidden)
                .and_then(|()| rootfs.attach(mount, source))
                .with_context(|| format!("mount {:?}", mount.destination))?;
        }
        rootfs.mark(&ContainerPath::new("/dev/.runbw"), marks.unwrap_or_default())?;
        plan.devices.as_ref().map_or(Ok(()), |devices| rootfs.fill_dev(devices, sources))?;
        Ok(rootfs)
    }

    pub fn root(&self) -> &Root {
        &self.root
    }

    /// Creates the last things that need a writable root, then applies every restriction.
    pub fn seal(self, cwd: &Text, console: Option<OwnedFd>) -> Result<Root> {
        if let Some(console) = console {
            let (dev, path) = self.locate("/dev/console".as_ref());
            devices::bind(dev, path, sys::mount::clone(console, "", Depth::Top)?)
                .context("bind /dev/console")?;
        }
        self.root
            .find_or_create(cwd.as_ref(), Entry::Directory)
            .with_context(|| format!("process.cwd: create {cwd:?}"))?;
        let (dev, null) = self.locate("/dev/null".as_ref());
        devices::replace_null_streams(dev, null)?;

        self.each_found("linux.readonlyPaths", &self.plan.readonly_paths, masks::make_read_only)?;
        let mut masks = Masks::new(dev.find(null).ok(), &self.plan.mount_label);
        self.each_found("linux.maskedPaths", &self.plan.masked_paths, |found| masks.cover(found))?;
        for mount in &self.to_seal {
            sys::mount::change(mount, Depth::Top, Change::READ_ONLY)?;
        }
        if self.plan.read_only || self.plan.readonly_paths.iter().any(|path| path.is("/")) {
            sys::mount::change(&self.root, Depth::Top, Change::READ_ONLY)
                .context("root.readonly")?;
        }
        Ok(self.root)
    }

    fn attach(&mut self, plan: &'a MountPlan, source: Option<Source>) -> Result<()> {
        let is_tmpfs = matches!(plan.origin, Origin::Tmpfs { .. })
            || matches!(source, Some(Source::Hierarchies(..)));
        let mount = mounts::attach(&self.root, plan, source, &self.plan.mount_label)?;
        if is_tmpfs && plan.options.attributes.read_only() {
            self.to_seal.push(mount.try_clone()?);
        }
        let destination = &plan.destination;
        self.pinned
            .retain(|(pinned, _)| !pinned.starts_with(&**destination) || plan.options.remount);
        if plan.shows_kernel() || ["/dev", "/proc", "/sys"].iter().any(|path| destination.is(path))
        {
            self.pinned.push((destination, Root::new(mount)));
        }
        Ok(())
    }

    fn mark(&self, destination: &ContainerPath, marks: &[Tag]) -> Result<()> {
        marks.iter().try_for_each(|mark| {
            let point = mounts::mount_point(&self.root, destination, Entry::Directory)?;
            Ok(sys::mount::attach(tmpfs::empty(mark.name(), &self.plan.mount_label)?, point)?)
        })
    }

    fn fill_dev(&self, planned: &[DevicePlan], mut sources: Sources) -> Result<()> {
        for (index, DevicePlan::Make(device) | DevicePlan::Bind(device)) in
            planned.iter().enumerate()
        {
            let (root, path) = self.locate(&device.path);
            match sources.devices.remove(&index) {
                Some(node) => devices::bind(root, path, node),
                None => devices::make(root, path, device),
            }
            .with_context(|| format!("device {:?}", device.path))?;
        }
        let (root, path) = self.locate("/dev".as_ref());
        let dev = root.find_or_create(path, Entry::Directory).context("make /dev")?;
        devices::link(&dev, self.root.find("/proc/kcore").is_ok())
    }

    /// Paths that do not exist are skipped, as the spec asks.
    fn each_found(
        &self,
        field: &str,
        paths: &[ContainerPath],
        mut apply: impl FnMut(&OwnedFd) -> Result<()>,
    ) -> Result<()> {
        let mut seen = std::collections::BTreeSet::new();
        for path in paths.iter().filter(|&path| seen.insert(path) && !path.is("/")) {
            let (root, inside) = self.locate(path);
            match root.find(inside) {
                Err(Errno::NOENT | Errno::NOTDIR) => Ok(()),
                found => found.map_err(Into::into).and_then(|found| apply(&found)),
            }
            .with_context(|| format!("{field}: {path:?}"))?;
        }
        Ok(())
    }

    /// The handle to resolve `path` from, and the rest of the path.
    fn locate<'p>(&self, path: &'p Path) -> (&Root, &'p Path) {
        let mut pinned = self.pinned.iter().rev();
        match pinned.find_map(|(top, root)| Some((root, path.strip_prefix(&***top).ok()?))) {
            Some((root, rest)) if rest == "" => (root, ".".as_ref()),
            found => found.unwrap_or((&self.root, path)),
        }
    }
}

/// Whatever is to be pivoted to gets a mount of its own, since bwrap's may be locked in place.
fn attach_root(plan: &RootPlan, overlay: Option<Source>) -> Result<Root> {
    if plan.scaffold_path.starts_with(scaffold::HOST) {
        let host = scaffold::open(scaffold::HOST.as_ref())?;
        sys::mount::attach(sys::mount::clone(&host, "", Depth::Recursive)?, host)?;
    }
    let point = scaffold::open(&plan.scaffold_path)?;
    let mount = match overlay {
        Some(Source::Mount(overlay)) => overlay,
        _ => sys::mount::clone(&point, "", Depth::Recursive)?,
    };
    sys::mount::attach(&mount, point)?;
    // bwrap left it a slave of the host's. Sharing has to wait, since it would stop the pivot.
    match plan.propagation {
        Some(Propagation { sharing: Sharing::Slave, .. }) => {}
        Some(Propagation { sharing: Sharing::Private, depth: Depth::Recursive }) => {
            sys::mount::change(Root::current()?, Depth::Recursive, Sharing::Private.change())?;
        }
        _ => sys::mount::change(&mount, Depth::Top, Sharing::Private.change())?,
    }
    Ok(Root::new(mount))
}
