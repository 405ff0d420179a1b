//! The files of a layout, in a directory or inside a tar archive.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::config::text::ContainerPath;
use crate::image::manifest;
use crate::image::unpack::{Allowance, Compression, tar};

/// Far more than the manifests, configs and layers of any set of images.
const MAX_MEMBERS: usize = 20_000;
const DAMAGED: &str = "the archive is damaged or not a tar file: save it again";

pub enum Files {
    Directory(PathBuf),
    Archive { file: File, members: BTreeMap<ContainerPath, Member> },
}

pub enum Member {
    Data { offset: u64, size: u64 },
    Link(ContainerPath),
}

/// Reads a part of a file.
pub struct Section {
    file: File,
    offset: u64,
    end: u64,
}

impl Files {
    /// Lists the archive by seeking from header to header.
    pub(super) fn archive(path: &Path, scratch: &Path) -> Result<Self> {
        let file = seekable(File::open(path).context("open the archive")?, scratch)?;
        let members = list(&file).context(DAMAGED)?;
        Ok(Files::Archive { file, members })
    }

    pub fn has(&self, name: &str) -> bool {
        self.open(name).is_ok()
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        manifest::read_document(self.open(name)?)
    }

    pub fn open(&self, name: &str) -> Result<Section> {
        let missing = || format!("{name:?} is missing from the image: get a new copy");
        match self {
            Files::Directory(dir) => {
                let mut options = File::options();
                let file = options.read(true).custom_flags(libc::O_NONBLOCK).open(dir.join(name));
                let file = file.with_context(missing)?;
                Ok(Section { offset: 0, end: file.metadata()?.len(), file })
            }
            Files::Archive { file, members } => {
                let member = match members.get(&ContainerPath::new(name)) {
                    Some(Member::Link(target)) => members.get(target),
                    member => member,
                };
                let Some(&Member::Data { offset, size }) = member else { bail!(missing()) };
                Ok(Section { file: file.try_clone()?, offset, end: offset + size })
            }
        }
    }
}

/// The file itself if it is a plain tar file, else a nameless plain copy.
fn seekable(file: File, scratch: &Path) -> Result<File> {
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir(), "this is a directory: say oci: for a layout");
    let mut reader = BufReader::new(file);
    let compression = Compression::of(reader.fill_buf()?);
    if metadata.is_file() && compression == Compression::None {
        reader.rewind()?;
        return Ok(reader.into_inner());
    }
    let mut options = File::options();
    options.read(true).write(true).mode(0o600).custom_flags(libc::O_TMPFILE);
    let mut copy = options.open(scratch).with_context(|| format!("make a file in {scratch:?}"))?;
    io::copy(&mut compression.decode(reader, &Allowance::default())?, &mut copy)
        .context("decompress the archive; if it is damaged, save it again")?;
    copy.rewind()?;
    Ok(copy)
}

fn list(mut file: &File) -> Result<BTreeMap<ContainerPath, Member>> {
    let length = file.metadata()?.len();
    let mut members = BTreeMap::new();
    while let Some(entry) = tar::next(&mut file)? {
        let path = ContainerPath::new(OsStr::from_bytes(&entry.path));
        let offset = file.stream_position()?;
        ensure!(entry.size <= length.saturating_sub(offset), "it ends inside {path:?}");
        ensure!(members.len() < MAX_MEMBERS, "it has more than {MAX_MEMBERS} files");
        file.seek_relative((entry.size + entry.padding()) as i64)?;
        // docker saves a layer that occurs twice as a link to the first.
        let target = Path::new(OsStr::from_bytes(&entry.link));
        let member = match entry.kind {
            tar::Kind::File => Member::Data { offset, size: entry.size },
            tar::Kind::Symlink => Member::Link(ContainerPath::new(path.join("..").join(target))),
            tar::Kind::HardLink => Member::Link(ContainerPath::new(target)),
            _ => continue,
        };
        members.insert(path, member);
    }
    Ok(members)
}

impl Section {
    pub fn size(&self) -> u64 {
        self.end - self.offset
    }
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.size().min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..wanted], self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}
