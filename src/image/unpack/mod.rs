//! Turns a layer's blob into files as it streams: one thread decompresses and verifies, while
//! the caller's thread writes.

mod compression;
pub mod tar;
mod tree;
mod whiteout;

use std::io::{self, BufRead, Cursor, Read};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use anyhow::{Context, Result};
use rustix::fs::{Stat, Timespec, Timestamps};

pub use self::compression::{Allowance, Compression};
pub use self::tree::Tree;
use super::digest::Verifier;
use super::manifest::Layer;

/// Small enough to stay in the processor's cache, and out of malloc's `mmap` path.
const CHUNK_BYTES: usize = 120 << 10;
const CHUNKS_AHEAD: usize = 64;

/// Applies a layer to `tree`. Its digests are known to be right only when this returns.
pub fn apply(
    tree: &mut Tree,
    layer: &Layer,
    blob: impl Read + Send,
    allowance: &mut Allowance,
) -> Result<()> {
    let (sender, receiver) = mpsc::sync_channel(CHUNKS_AHEAD);
    thread::scope(|scope| {
        let decoder = thread::Builder::new()
            .spawn_scoped(scope, move || decode(layer, blob, allowance, sender))?;
        let mut stream = Chunks { receiver, current: Cursor::default() };
        let written = tree.apply(&mut stream);
        // The digest also covers whatever follows the last entry.
        let written = written.and_then(|()| Ok(io::copy(&mut stream, &mut io::sink())?));
        drop(stream);
        // A stream that broke off explains whatever went wrong in writing it.
        decoder.join().expect("the decoder does not panic")?;
        written.map(drop)
    })
}

fn decode(
    layer: &Layer,
    mut blob: impl Read,
    allowance: &Allowance,
    chunks: SyncSender<Vec<u8>>,
) -> Result<()> {
    const DAMAGED: &str = "it is damaged: get a new copy of the image";
    let mut start = Vec::new();
    blob.by_ref().take(4).read_to_end(&mut start)?;
    let compression = Compression::of(&start);
    // A plain layer's two digests are one, which is checked once.
    let is_plain = compression == Compression::None;
    let digest = layer.blob.digest.as_ref().filter(|&own| !is_plain || *own != layer.content);

    let mut packed = Verifier::new(start.as_slice().chain(blob), digest);
    let decoder = compression.decode(&mut packed, allowance)?;
    let mut content = Verifier::new(decoder, Some(&layer.content));
    loop {
        let mut chunk = vec![0; CHUNK_BYTES];
        let count = match content.read(&mut chunk) {
            Ok(0) => break,
            Ok(count) => count,
            Err(error) if error.kind() == io::ErrorKind::Other => return Err(error.into()),
            Err(error) => return Err(error).context(DAMAGED),
        };
        chunk.truncate(count);
        if chunks.send(chunk).is_err() {
            // The writer has failed, and tells why.
            return Ok(());
        }
    }
    let content = content.finish();
    packed.finish().and(content).context(DAMAGED)
}

fn modified(file: &Stat) -> Timespec {
    Timespec { tv_sec: file.st_mtime, tv_nsec: file.st_mtime_nsec as _ }
}

fn times(time: Timespec) -> Timestamps {
    Timestamps { last_access: time, last_modification: time }
}

/// What the decoder sends, as one stream.
struct Chunks {
    receiver: Receiver<Vec<u8>>,
    current: Cursor<Vec<u8>>,
}

impl BufRead for Chunks {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.current.fill_buf()?.is_empty() {
            self.current = Cursor::new(self.receiver.recv().unwrap_or_default());
        }
        self.current.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        self.current.consume(count);
    }
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.current.read(buffer)
    }
}
