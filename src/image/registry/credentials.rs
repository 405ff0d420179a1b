//! Logins, from where `podman login` and `docker login` keep them.

use std::collections::BTreeMap;
use std::env;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use crate::config::json;
use crate::image::reference::{DOCKER_HUB, Reference};

/// Has no `Debug` or `Display`, so that it cannot reach a message.
pub enum Login {
    /// `user:password` in base64.
    Password(String),
    RefreshToken(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AuthFile {
    auths: BTreeMap<String, Saved>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Saved {
    auth: String,
    identitytoken: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperAnswer {
    username: String,
    secret: String,
}

pub fn find(image: &Reference) -> Result<Option<Login>> {
    for path in files().filter(|path| path.exists()) {
        if let Some(login) = json::load::<AuthFile>(&path)?.login(image)? {
            return Ok(Some(login));
        }
    }
    Ok(None)
}

fn files() -> impl Iterator<Item = PathBuf> {
    let var = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let home = |dir| var("HOME").map(|home| home.join(dir));
    let of_podman = |dir: PathBuf| dir.join("containers/auth.json");
    let uid = rustix::process::getuid().as_raw();
    let files = [
        var("REGISTRY_AUTH_FILE"),
        var("XDG_RUNTIME_DIR").map(of_podman),
        Some(format!("/run/containers/{uid}/auth.json").into()),
        var("XDG_CONFIG_HOME").or_else(|| home(".config")).map(of_podman),
        var("DOCKER_CONFIG").or_else(|| home(".docker")).map(|dir| dir.join("config.json")),
    ];
    files.into_iter().flatten()
}

impl AuthFile {
    fn login(&self, image: &Reference) -> Result<Option<Login>> {
        if let Some(helper) = closest(&self.cred_helpers, image) {
            return ask_helper(helper, &image.registry);
        }
        Ok(match closest(&self.auths, image) {
            Some(Saved { identitytoken, .. }) if !identitytoken.is_empty() => {
                Some(Login::RefreshToken(identitytoken.clone()))
            }
            Some(Saved { auth, .. }) if !auth.is_empty() => Some(Login::Password(auth.clone())),
            _ if !self.creds_store.is_empty() => ask_helper(&self.creds_store, &image.registry)?,
            _ => None,
        })
    }
}

/// docker's keys are hosts or URLs. podman's may also name a repository or a part of its path.
fn closest<'a, T>(entries: &'a BTreeMap<String, T>, image: &Reference) -> Option<&'a T> {
    let name = format!("{}/{}/", image.registry, image.repository);
    let covers = |key: &str| {
        let scope = match key.split_once("://") {
            Some((_, url)) => url.split('/').next().unwrap_or(url),
            None => key,
        };
        let is_hub = matches!(scope, "index.docker.io" | "registry-1.docker.io");
        let scope = if is_hub { DOCKER_HUB } else { scope };
        name.starts_with(&format!("{scope}/")).then_some(scope.len())
    };
    let covering = entries.iter().filter_map(|(key, entry)| Some((covers(key)?, entry)));
    covering.max_by_key(|(length, _)| *length).map(|(_, entry)| entry)
}

fn ask_helper(helper: &str, registry: &str) -> Result<Option<Login>> {
    let program = format!("docker-credential-{helper}");
    let server = if registry == DOCKER_HUB { "https://index.docker.io/v1/" } else { registry };
    let ask = || {
        let mut command = Command::new(&program);
        let mut child = command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        // A helper that does not read its question still answers, or fails, below.
        let _ = child.stdin.take().expect("stdin is piped").write_all(server.as_bytes());
        let output = child.wait_with_output()?;
        if output.stdout.starts_with(b"credentials not found") {
            return Ok(None);
        }
        ensure!(output.status.success(), output.status);
        let HelperAnswer { username, secret } = json::read(&output.stdout[..])?;
        Ok(match username.as_str() {
            "" => None,
            "<token>" => Some(Login::RefreshToken(secret)),
            _ => Some(Login::Password(BASE64_STANDARD.encode(format!("{username}:{secret}")))),
        })
    };
    ask().with_context(|| format!("ask the credential helper {program:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_goes_only_to_the_registry_and_path_it_was_saved_for() {
        let keys = ["https://index.docker.io/v1/", "a.org", "a.org/team", "b.org:5000"];
        let entries = BTreeMap::from(keys.map(|key| (key.to_owned(), key)));
        let key_for = |image: &str| closest(&entries, &image.parse().unwrap()).copied();
        assert_eq!(key_for("debian"), Some(keys[0]));
        assert_eq!(key_for("a.org/team/app"), Some("a.org/team"));
        assert_eq!(key_for("a.org/teams/app"), Some("a.org"));
        assert_eq!(key_for("a.org.example/app"), None);
        assert_eq!(key_for("b.org/app"), None);
    }
}
