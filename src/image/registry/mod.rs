//! Reads one repository through the OCI distribution protocol.

mod challenge;
mod credentials;
mod download;
mod http;
mod proxy;

use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result, bail};
use ureq::http::Uri;

use self::credentials::Login;
pub use self::download::{Download, download};
use self::http::{Client, Response};
use super::digest::Digest;
use super::manifest::{self, Description, Kind, Manifest};
use super::platform::Platform;
use super::reference::{DOCKER_HUB, Reference, Version};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

pub struct Registry {
    image: Reference,
    client: Client,
    /// The scheme, host and port.
    origin: String,
    /// Looked up when the registry first asks for it.
    login: OnceLock<Option<Login>>,
    authorization: Mutex<Option<String>>,
}

impl Registry {
    /// Connects, and reads the image's manifest and config.
    pub fn open(
        image: &Reference,
        platform: &Platform,
        verifies_tls: bool,
    ) -> Result<(Self, Description)> {
        let host =
            if image.registry == DOCKER_HUB { "registry-1.docker.io" } else { &image.registry };
        let origin = format!("https://{host}");
        let url = origin.parse()?;
        let mut registry = Registry {
            image: image.clone(),
            client: Client::new(&url, verifies_tls)?,
            origin,
            login: OnceLock::new(),
            authorization: Mutex::default(),
        };
        let description = match registry.describe(platform) {
            Err(error) if error.is::<http::NotTls>() && registry.client.allows_plain(&url) => {
                registry.origin = format!("http://{host}");
                registry.describe(platform)
            }
            result => result,
        };
        Ok((registry, description?))
    }

    fn describe(&self, platform: &Platform) -> Result<Description> {
        let read = |path: String| {
            let response = self.get(&path, &[("accept", MANIFEST_TYPES)])?;
            manifest::read_document(response.into_body().into_reader())
        };
        let top = match &self.image.version {
            Version::Tag(tag) => read(format!("manifests/{tag}"))?,
            Version::Digest(digest) => {
                let bytes = read(format!("manifests/{digest}"))?;
                digest.verify(&Digest::of(&bytes)).context("the registry sent another manifest")?;
                bytes
            }
        };
        let top: Manifest = manifest::parse(&top).context("the registry's manifest")?;
        top.describe(platform, |kind, digest| match kind {
            Kind::Manifest => read(format!("manifests/{digest}")),
            Kind::Config => read(format!("blobs/{digest}")),
        })
    }

    /// Logs in when challenged, which happens at first and whenever a token has expired.
    fn get(&self, path: &str, headers: &[(&str, &str)]) -> Result<Response> {
        let url: Uri = format!("{}/v2/{}/{path}", self.origin, self.image.repository).parse()?;
        let current = || self.authorization.lock().expect("no holder panics");
        let authorization = current().clone();
        let mut response = self.client.get(&url, authorization.as_deref(), headers)?;
        if response.status() == 401 {
            let authorization = self.answer(&response)?;
            response = self.client.get(&url, Some(&authorization), headers)?;
            *current() = Some(authorization);
        }
        match response.status().as_u16() {
            200 | 206 => Ok(response),
            401 | 403 => Err(self.refusal()),
            404 if path.starts_with("blobs/") => bail!("the registry lacks {path}: push it again"),
            404 => bail!("the registry has no such image: check the name and the tag"),
            _ => bail!("the registry answers {}: try again later", response.status()),
        }
    }
}
