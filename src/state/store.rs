//! The directory that holds every container's state.

use std::fs::DirBuilder;
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::thread;

use anyhow::{Context, Result, ensure};
use rustix::fs::{self, AtFlags, CWD, Dir, Mode};
use rustix::io::Errno;

use super::directory::{Directory, Lock, open_private};
use super::{Container, ContainerId};
use crate::config::ids::{IdRange, host_id};
use crate::host::caller::Caller;
use crate::log;

const IDS_PER_THREAD: usize = 128;

pub struct Store {
    root: PathBuf,
}

impl Store {
    /// Touches nothing yet.
    pub fn new(root: Option<PathBuf>, caller: &Caller) -> Self {
        let root = match root {
            // With a final dot, the path may be a symlink, as the default in /tmp may not.
            Some(root) => root.join("."),
            None if caller.real_root => "/run/runbw/.".into(),
            None => match std::env::var_os("XDG_RUNTIME_DIR").filter(|dir| !dir.is_empty()) {
                Some(dir) => PathBuf::from(dir).join("runbw/."),
                None => format!("/tmp/runbw-{}", outer_uid(caller)).into(),
            },
        };
        Self { root }
    }

    /// Takes an id for a new container. The directory comes locked.
    pub fn claim(&self, id: &ContainerId) -> Result<Directory> {
        let root = match self.open()? {
            Some(root) => root,
            None => {
                let made = DirBuilder::new().recursive(true).mode(0o700).create(self.path());
                made.with_context(|| self.named())?;
                self.open()?.with_context(|| format!("{} is gone", self.named()))?
            }
        };
        let is_new = match fs::mkdirat(&root, &**id, Mode::RWXU) {
            Err(Errno::EXIST) => false,
            made => made.map(|()| true).with_context(|| format!("write to {}", self.named()))?,
        };
        // The lock decides who wins, since a `create` that was killed may have left the directory.
        let taken = || format!("container with id {:?} already exists", &**id);
        let dir = Directory::open(&root, &self.path(), id).inspect_err(|_| {
            // This fails, as it should, if another `create` has got further in it.
            let _ = is_new.then(|| fs::unlinkat(&root, &**id, AtFlags::REMOVEDIR));
        });
        let dir = dir?.with_context(taken)?;
        ensure!(dir.lock(Lock::IfFree)? && dir.is_unused(), taken());
        if !is_new {
            dir.check_is_own()?;
            dir.empty();
        }
        Ok(dir)
    }

    pub fn directory(&self, id: &ContainerId) -> Result<Option<Directory>> {
        self.open()?.map_or(Ok(None), |root| Directory::open(&root, &self.path(), id))
    }

    /// For a verb that only looks, or only signals. It never waits, so a hook may call it.
    pub fn load(&self, id: &ContainerId) -> Result<Container> {
        Container::read(self.directory(id)?)
    }

    /// For a verb that changes the container.
    pub fn lock(&self, id: &ContainerId, lock: Lock) -> Result<Container> {
        let dir = self.directory(id)?;
        dir.as_ref().map(|dir| dir.lock(lock)).transpose()?;
        Container::read(dir)
    }

    /// In the order of their ids. One that cannot be read earns a warning.
    pub fn containers(&self) -> Result<impl Iterator<Item = Container>> {
        let (ids, read) = self.listing()?;
        Ok(ids.into_iter().filter_map(move |id| read(&id)))
    }

    /// What `describe` says of each of the `containers`. Threads share out a great many.
    pub fn describe_each<T: Send>(
        &self,
        describe: impl Fn(Container) -> Option<T> + Sync,
    ) -> Result<Vec<T>> {
        let (ids, read) = self.listing()?;
        let work =
            |ids: &[ContainerId]| ids.iter().filter_map(&read).filter_map(&describe).collect();
        let (own, others) = ids.split_at(ids.len().min(IDS_PER_THREAD));
        thread::scope(|scope| {
            let start =
                |ids| thread::Builder::new().spawn_scoped(scope, move || work(ids)).or(Err(ids));
            let threads: Vec<_> = others.chunks(IDS_PER_THREAD).map(start).collect();
            let mut all: Vec<T> = work(own);
            for thread in threads {
                // At the limit on processes, a list is needed most.
                all.extend(thread.map_or_else(work, |it| it.join().expect("a panic aborts")));
            }
            Ok(all)
        })
    }

    /// The sorted ids, and a way to read each.
    fn listing(&self) -> Result<(Vec<ContainerId>, impl Fn(&ContainerId) -> Option<Container>)> {
        let (root, path) = (self.open()?, self.path());
        let mut ids: Vec<ContainerId> = Vec::new();
        for entry in root.as_ref().map(Dir::read_from).transpose()?.into_iter().flatten() {
            ids.extend(entry?.file_name().to_str().ok().and_then(|name| name.parse().ok()));
        }
        ids.sort();
        Ok((ids, move |id: &ContainerId| {
            let read =
                Directory::open(root.as_ref()?, &path, id).and_then(Container::read_if_present);
            read.inspect_err(|error| log::warn(log::describe(error))).ok().flatten()
        }))
    }

    /// Whoever could write here could have `delete` kill any process and run any hook.
    fn open(&self) -> Result<Option<OwnedFd>> {
        open_private(CWD, &self.root).with_context(|| self.named())
    }

    pub fn path(&self) -> PathBuf {
        self.root.components().collect()
    }

    fn named(&self) -> String {
        format!("the state directory {:?}", self.path())
    }
}

/// Rootless podman calls as uid 0 of a user namespace, whoever its user is.
fn outer_uid(caller: &Caller) -> u32 {
    let map = std::fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    host_id(&IdRange::parse_map(&map), caller.uid).unwrap_or(caller.uid)
}
