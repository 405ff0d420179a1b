//! Reads and writes the files of a cgroup, with no system call to spare.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::io::Errno;

use crate::config::scheduling::NumberList;
use crate::host::file::read_all;

pub fn read(dir: &Path, file: &str) -> Result<String> {
    let path = dir.join(file);
    let bytes = File::open(&path).and_then(read_all).with_context(|| format!("read {path:?}"))?;
    Ok(String::from_utf8_lossy(bytes.trim_ascii_end()).into_owned())
}

/// Empty if the kernel lacks the file, or the cgroup is gone.
pub fn read_if_present(dir: &Path, file: &str) -> Result<String> {
    read(dir, file).or_else(|error| if is_missing(&error) { Ok(String::new()) } else { Err(error) })
}

pub fn write(dir: &Path, file: &str, value: &str) -> Result<()> {
    write_each(dir, file, [value])
}

/// The kernel takes one value a write.
pub fn write_each(
    dir: &Path,
    file: &str,
    values: impl IntoIterator<Item: AsRef<str>>,
) -> Result<()> {
    let mut opened = open_to_write(dir, file)?;
    values.into_iter().try_for_each(|value| {
        let value = value.as_ref();
        // A write of no bytes would never reach the controller.
        let written = opened.write_all(if value.is_empty() { b"\n" } else { value.as_bytes() });
        written.with_context(|| format!("write {value:?} to {:?}", dir.join(file)))
    })
}

fn open_to_write(dir: &Path, file: &str) -> Result<File> {
    let path = dir.join(file);
    File::options().write(true).open(&path).with_context(|| format!("open {path:?}"))
}

pub fn open_dir(dir: &Path) -> Result<OwnedFd> {
    Ok(File::open(dir).with_context(|| format!("open cgroup {dir:?}"))?.into())
}

/// `memory` for `memory.swap.max`.
pub fn controller_of(file: &str) -> &str {
    file.split('.').next().unwrap_or_default()
}

pub fn errno(error: &anyhow::Error) -> Option<Errno> {
    error.downcast_ref::<io::Error>().and_then(Errno::from_io_error)
}

/// An open file of a cgroup that was removed since gives `ENODEV`.
pub fn is_missing(error: &anyhow::Error) -> bool {
    matches!(errno(error), Some(Errno::NOENT | Errno::NODEV))
}

/// The lines of a file such as `memory.stat`, each a key and a number.
pub fn counters(text: &str) -> impl Iterator<Item = (&str, u64)> {
    text.lines().filter_map(|line| {
        let (key, number) = line.split_once(' ')?;
        Some((key, number.parse().ok()?))
    })
}

pub fn counter(text: &str, key: &str) -> u64 {
    counters(text).find(|(name, _)| *name == key).map_or(0, |(_, number)| number)
}

/// The CPUs or memory nodes of a list such as `0-3,8`.
pub fn members(list: &str) -> Option<BTreeSet<usize>> {
    NumberList::parse(list, 1 << 16).ok().map(|list| list.0)
}
