//! The user's unpacked images. docs/images.md describes the format.
//!
//! Two rules keep it whole whatever runs at once or is killed. An image is built in `work/` and
//! enters `images/` by one rename, and leaves the same way. Whoever uses a directory holds a
//! shared lock on it, and only what is neither locked nor named is deleted.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::env;
use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::digest::{self, Digest};
use super::owners::Owners;
use super::platform::Platform;
use crate::config::json;
use crate::host::random;
use crate::log;

const VERSION: &str = "1";

pub struct Store {
    dir: PathBuf,
    /// Found out on first use, which may start two programs.
    pub owners: LazyCell<Owners>,
}

/// Gives an image a name, which keeps it in the store.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    pub platform: Platform,
    pub id: Digest,
    pub size: u64,
    /// The state of the compressed archive that the image came from.
    pub stamp: Option<String>,
}

/// A directory that stays as long as this does.
pub struct Held {
    pub path: PathBuf,
    lock: File,
}

impl Store {
    pub fn open() -> Result<Self> {
        let var = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let data = var("XDG_DATA_HOME").or_else(|| Some(var("HOME")?.join(".local/share")));
        let dir = data.context("no place for images: set HOME or XDG_DATA_HOME")?.join("runbw");
        prepare(&dir).with_context(|| format!("image store {dir:?}"))?;
        Ok(Store { dir, owners: LazyCell::new(Owners::of_caller) })
    }

    pub fn scratch(&self) -> PathBuf {
        self.dir.join("work")
    }

    /// A new, empty directory on the store's disk.
    pub fn work(&self) -> Result<Held> {
        let _no_collection = Held::shared(self.dir.clone())?;
        let path = self.scratch().join(random_name()?);
        fs::create_dir(&path).with_context(|| format!("create {path:?}"))?;
        Ok(Held::shared(path)?)
    }

    pub fn image(&self, id: &Digest) -> Result<Option<Held>> {
        let _no_collection = Held::shared(self.dir.clone())?;
        match Held::shared(self.image_path(id)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => Ok(Some(result.with_context(|| format!("open image {id}"))?)),
        }
    }

    /// Makes a finished `work` the image `id`, unless another pull got there first.
    pub fn publish(&self, work: &Held, id: &Digest) -> Result<Held> {
        let _no_collection = Held::shared(self.dir.clone())?;
        let path = self.image_path(id);
        match fs::rename(&work.path, &path) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => {}
            result => result.with_context(|| format!("create {path:?}"))?,
        }
        Ok(Held::shared(path)?)
    }

    fn image_path(&self, id: &Digest) -> PathBuf {
        self.dir.join(format!("images/{}-{}", id.hex(), self.owners.label()))
    }

    pub fn image_paths(&self) -> Result<Vec<PathBuf>> {
        children(&self.dir.join("images"))
    }

    /// A damaged record counts as none.
    pub fn record(&self, name: &str, platform: &Platform) -> Option<Record> {
        json::load(&self.record_path(name, platform)).ok()
    }

    pub fn records(&self) -> Result<Vec<Record>> {
        let paths = children(&self.dir.join("names"))?;
        let mut records: Vec<Record> = paths.iter().flat_map(|path| json::load(path)).collect();
        records.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(records)
    }

    pub fn remember(&self, record: &Record) -> Result<()> {
        let _no_collection = Held::shared(self.dir.clone())?;
        let path = self.record_path(&record.name, &record.platform);
        write_whole(&self.dir, &path, &serde_json::to_vec(record)?)
    }

    pub fn forget(&self, record: &Record) -> Result<()> {
        let path = self.record_path(&record.name, &record.platform);
        fs::remove_file(&path).with_context(|| format!("remove {path:?}"))
    }

    fn record_path(&self, name: &str, platform: &Platform) -> PathBuf {
        self.dir.join("names").join(Digest::of(format!("{name} {platform}").as_bytes()).hex())
    }

    /// Deletes images that have no name, and what killed commands left, unless they are in use.
    pub fn collect(&self) -> Result<()> {
        let store = File::open(&self.dir)?;
        store.lock()?;
        let named: HashSet<_> =
            self.records()?.into_iter().map(|r| r.id.hex().to_owned()).collect();
        for path in self.image_paths()? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_named = name.split_once('-').is_some_and(|(id, _)| named.contains(id));
            if !is_named && Held::alone(path.clone()).is_some() {
                let trash = self.scratch().join(random_name()?);
                fs::rename(&path, trash).with_context(|| format!("remove {path:?}"))?;
                // No crash may bring back an image whose files have begun to go.
                File::open(self.dir.join("images"))?.sync_all()?;
            }
        }
        let unused: Vec<_> = children(&self.scratch())?.into_iter().flat_map(Held::alone).collect();
        drop(store);
        // One that resists must not shield the others.
        let results: Vec<_> = unused.iter().map(|held| self.owners.remove(&held.path)).collect();
        results.into_iter().collect()
    }

    /// Collects on behalf of a command whose own work is done either way.
    pub fn tidy(&self) {
        if let Err(error) = self.collect() {
            log::warn(log::describe(&error));
        }
    }
}

impl Held {
    fn shared(path: PathBuf) -> std::io::Result<Self> {
        let lock = File::open(&path)?;
        lock.lock_shared()?;
        Ok(Held { path, lock })
    }

    fn alone(path: PathBuf) -> Option<Self> {
        let lock = File::open(&path).ok()?;
        lock.try_lock().ok()?;
        Some(Held { path, lock })
    }

    /// Lets go for forked children too, which a drop does not.
    pub fn release(&self) -> Result<()> {
        Ok(self.lock.unlock()?)
    }
}

fn prepare(dir: &Path) -> Result<()> {
    let create = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path);
    let metadata = fs::metadata(dir).or_else(|_| create(dir).and_then(|()| fs::metadata(dir)))?;
    let is_own = metadata.uid() == rustix::process::geteuid().as_raw();
    ensure!(is_own, "it belongs to another user: set XDG_DATA_HOME to a directory of your own");
    // Images hold setuid programs, which no other user may reach.
    if metadata.mode() & 0o777 != 0o700 {
        fs::set_permissions(dir, fs::Permissions::from_mode(0o700))?;
    }
    match fs::read_to_string(dir.join("version")) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            ["images", "names", "work"].iter().try_for_each(|name| create(&dir.join(name)))?;
            let _no_collection = Held::shared(dir.to_owned())?;
            write_whole(dir, &dir.join("version"), format!("{VERSION}\n").as_bytes())
        }
        version => {
            let version = version?;
            let version = version.trim();
            ensure!(
                version == VERSION,
                "its format is version {version:?}, and this runbw reads {VERSION}: upgrade runbw"
            );
            Ok(())
        }
    }
}

/// Replaces `path` in one step, and durably.
fn write_whole(store: &Path, path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = store.join("work").join(random_name()?);
    let write = || {
        let mut file = File::create_new(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(path.parent().unwrap_or(store))?.sync_all()
    };
    write().with_context(|| format!("write {path:?}"))
}

fn children(dir: &Path) -> Result<Vec<PathBuf>> {
    let list = || fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>();
    list().with_context(|| format!("list {dir:?}"))
}

/// Twelve hex digits, like the short ids of docker's containers.
pub fn random_name() -> Result<String> {
    Ok(digest::hex(&random::bytes::<6>()?))
}
