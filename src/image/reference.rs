//! References to images in a registry: `debian:12`, `example.org:5000/team/app@sha256:…`.

use std::fmt::{self, Display};
use std::str::FromStr;

use anyhow::{Error, Result, ensure};

use super::digest::Digest;

pub const DOCKER_HUB: &str = "docker.io";

#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    /// A host, perhaps with a port.
    pub registry: String,
    pub repository: String,
    pub version: Version,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Version {
    Tag(String),
    Digest(Digest),
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        ensure!(!text.contains("://"), "leave out the URL's scheme");
        let (name, digest) = text.split_once('@').map_or((text, None), |(n, d)| (n, Some(d)));
        let (name, tag) = match name.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, tag),
            _ => (name, "latest"),
        };
        let (registry, path) = match name.split_once('/') {
            Some(("index.docker.io", path)) => (DOCKER_HUB, path),
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => (DOCKER_HUB, name),
        };
        ensure!(is_host(registry), "{registry:?} is not a host name with an optional port");
        ensure!(
            path.split('/').all(is_path_part),
            "a name is lower-case letters and digits, joined by '.', '_', '-' or '/'"
        );
        ensure!(is_tag(tag), "a tag is up to 128 letters, digits, '.', '_' or '-'");

        let is_official = registry == DOCKER_HUB && !path.contains('/');
        let repository = if is_official { format!("library/{path}") } else { path.to_owned() };
        ensure!(repository.len() <= 255, "a name is at most 255 characters, with any \"library/\"");
        Ok(Reference {
            registry: registry.to_owned(),
            repository,
            version: match digest {
                Some(digest) => Version::Digest(digest.parse()?),
                None => Version::Tag(tag.to_owned()),
            },
        })
    }
}

fn is_host(text: &str) -> bool {
    let (host, port) = match text.rsplit_once(':') {
        Some(parts) if !text.ends_with(']') => parts,
        _ => (text, "443"),
    };
    let is_label = |label: &str| {
        !label.is_empty() && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
    };
    let valid = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => host.split('.').all(is_label),
    };
    valid && port.parse::<u16>().is_ok()
}

fn is_path_part(part: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    part.starts_with(plain)
        && part.ends_with(plain)
        && part.chars().all(|c| plain(c) || "._-".contains(c))
}

fn is_tag(tag: &str) -> bool {
    (1..=128).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

impl Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.registry, self.repository)?;
        match &self.version {
            Version::Tag(tag) => write!(f, ":{tag}"),
            Version::Digest(digest) => write!(f, "@{digest}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_names_expand_as_docker_expands_them() {
        let digest = Digest::of(b"");
        for (short, full) in [
            ("debian", "docker.io/library/debian:latest"),
            ("debian:12", "docker.io/library/debian:12"),
            ("team/app", "docker.io/team/app:latest"),
            ("index.docker.io/debian", "docker.io/library/debian:latest"),
            ("localhost/app", "localhost/app:latest"),
            ("localhost:5000", "docker.io/library/localhost:5000"),
            ("host:5000/a/b/c", "host:5000/a/b/c:latest"),
            ("[::1]:5000/app:V_1.0", "[::1]:5000/app:V_1.0"),
            (&format!("example.org/app:1@{digest}"), &format!("example.org/app@{digest}")),
        ] {
            assert_eq!(short.parse::<Reference>().unwrap().to_string(), full);
        }
    }

    #[test]
    fn a_name_too_long_once_expanded_is_refused() {
        let parse = |length| "a".repeat(length).parse::<Reference>();
        assert!(parse(247).unwrap().to_string().parse::<Reference>().is_ok());
        assert!(parse(248).is_err());
    }

    #[test]
    fn nothing_that_could_steer_a_url_is_a_reference() {
        let names = ["", "Debian", "a b", "a/../b", "a//b", "a:", "a:-x", "a:b?c", "a@sha256:12"];
        let hosts = ["./dir", "a.b:x/c", "a.b#/c", "u:p@a.b/c", "https://a.b/c", "[x]:1/c"];
        for text in names.iter().chain(&hosts) {
            assert!(text.parse::<Reference>().is_err(), "{text:?}");
        }
    }
}
