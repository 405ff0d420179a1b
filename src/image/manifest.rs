//! The documents that describe an image, in OCI's form and in docker's, and the walk from an
//! index through a manifest to the image's config and layers.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::digest::Digest;
use super::platform::Platform;
use crate::config::json;

const MAX_INDEX_DEPTH: usize = 4;
const MAX_DOCUMENT_BYTES: u64 = 4 << 20;

#[derive(Clone, Deserialize)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    pub platform: Option<Platform>,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
}

/// An index, which has `manifests`, or a manifest, which has `config` and `layers`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub manifests: Vec<Descriptor>,
    config: Option<Descriptor>,
    layers: Vec<Descriptor>,
}

/// The parts of an image's config file that runbw acts on.
#[derive(Deserialize)]
pub struct Config {
    #[serde(default)]
    os: String,
    #[serde(default)]
    architecture: String,
    #[serde(default)]
    variant: String,
    #[serde(default, rename = "config")]
    pub defaults: Defaults,
    rootfs: Rootfs,
}

#[derive(Deserialize)]
struct Rootfs {
    #[serde(default)]
    diff_ids: Vec<Digest>,
}

/// How the image asks to be run.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Defaults {
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    pub env: Vec<String>,
    pub user: String,
    pub working_dir: String,
    pub volumes: BTreeMap<String, IgnoredAny>,
}

/// All that is known of an image before its layers are read.
pub struct Description {
    /// The digest of `config`, which holds the digest of every layer's content.
    pub id: Digest,
    pub config: Vec<u8>,
    pub layers: Vec<Layer>,
}

pub struct Layer {
    pub blob: Blob,
    /// The digest of the layer after decompression.
    pub content: Digest,
}

/// A layer as its source holds it.
pub struct Blob {
    /// Where it lies in a layout or an archive.
    pub path: String,
    /// docker's archives state none.
    pub digest: Option<Digest>,
    pub size: u64,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Manifest,
    Config,
}

impl Manifest {
    /// Follows indexes to the image for `platform`, and verifies each document that `fetch` gives.
    pub fn describe(
        mut self,
        platform: &Platform,
        fetch: impl Fn(Kind, &Digest) -> Result<Vec<u8>>,
    ) -> Result<Description> {
        let fetch = |kind, digest: &Digest| {
            let bytes = fetch(kind, digest)?;
            digest.verify(&Digest::of(&bytes)).context("the image is damaged: get a new copy")?;
            anyhow::Ok(bytes)
        };
        for _ in 0..=MAX_INDEX_DEPTH {
            if let Some(config) = self.config {
                let blobs = self.layers.into_iter().map(|Descriptor { digest, size, .. }| Blob {
                    path: blob_path(&digest),
                    digest: Some(digest),
                    size,
                });
                let config = fetch(Kind::Config, &config.digest)?;
                return Description::new(config, blobs.collect(), platform);
            }
            self = parse(&fetch(Kind::Manifest, &self.choose(platform)?.digest)?)?;
        }
        bail!("indexes are nested more than {MAX_INDEX_DEPTH} deep")
    }

    fn choose(&self, platform: &Platform) -> Result<&Descriptor> {
        ensure!(
            !self.manifests.is_empty(),
            "the manifest is empty or in docker's retired schema 1: convert it with `skopeo copy`"
        );
        let rank = |entry: &Descriptor| match &entry.platform {
            Some(offer) => platform.rank(offer),
            None => Some(u8::MAX),
        };
        let suitable = self.manifests.iter().filter(|entry| rank(entry).is_some());
        let offers = self.manifests.iter().flat_map(|entry| &entry.platform);
        suitable.min_by_key(|entry| rank(entry)).ok_or_else(|| platform.not_among(offers))
    }
}

impl Description {
    pub fn new(config: Vec<u8>, blobs: Vec<Blob>, platform: &Platform) -> Result<Self> {
        let Config { os, architecture, variant, rootfs, .. } =
            parse(&config).context("not a container image: its config")?;
        let offer = Platform { os, architecture, variant };
        if !offer.architecture.is_empty() && platform.rank(&offer).is_none() {
            return Err(platform.not_among([&offer]));
        }
        let (listed, hashed) = (blobs.len(), rootfs.diff_ids.len());
        ensure!(listed == hashed, "the manifest has {listed} layers, but the config has {hashed}");
        let layers = blobs.into_iter().zip(rootfs.diff_ids);
        let layers = layers.map(|(blob, content)| Layer { blob, content }).collect();
        Ok(Description { id: Digest::of(&config), config, layers })
    }
}

pub fn blob_path(digest: &Digest) -> String {
    format!("blobs/sha256/{}", digest.hex())
}

pub fn read_document(reader: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(8 << 10);
    reader.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes)?;
    let limit = MAX_DOCUMENT_BYTES >> 20;
    ensure!(bytes.len() as u64 <= MAX_DOCUMENT_BYTES, "a manifest or config exceeds {limit} MiB");
    Ok(bytes)
}

pub fn parse<T: DeserializeOwned>(document: &[u8]) -> Result<T> {
    json::read(document)
}
