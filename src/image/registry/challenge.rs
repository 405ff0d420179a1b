//! Answers a registry that asks who is calling: with the saved password itself, or with a token
//! from the server that the registry names.

use anyhow::{Context, Error, Result, anyhow, bail};
use serde::Deserialize;

use super::Registry;
use super::credentials::{self, Login};
use super::http::Response;
use crate::image::manifest;

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

impl Registry {
    /// The `Authorization` header that meets the response's challenge.
    pub(super) fn answer(&self, response: &Response) -> Result<String> {
        if self.login.get().is_none() {
            let login = credentials::find(&self.image)?;
            self.login.get_or_init(|| login);
        }
        let login = self.login.get().and_then(Option::as_ref);
        let basic = match login {
            Some(Login::Password(encoded)) => Some(format!("Basic {encoded}")),
            _ => None,
        };
        let challenges = response.headers().get_all("www-authenticate").iter();
        let mut challenges = challenges.filter_map(|value| value.to_str().ok()?.split_once(' '));
        let Some((_, challenge)) = challenges.find(|(kind, _)| kind.eq_ignore_ascii_case("bearer"))
        else {
            return basic.ok_or_else(|| self.refusal());
        };
        self.fetch_token(challenge, login, basic.as_deref())
    }

    fn fetch_token(
        &self,
        challenge: &str,
        login: Option<&Login>,
        basic: Option<&str>,
    ) -> Result<String> {
        let realm = parameter(challenge, "realm").context("the registry names no token server")?;
        let service = parameter(challenge, "service").unwrap_or_default();
        let scope = format!("repository:{}:pull", self.image.repository);
        let response = if let Some(Login::RefreshToken(token)) = login {
            let grant = [("grant_type", "refresh_token"), ("refresh_token", token)];
            let request = [("client_id", "runbw"), ("service", service), ("scope", &scope)];
            self.client.post(&realm.parse()?, &[&grant[..], &request].concat())?
        } else {
            let joint = if realm.contains('?') { '&' } else { '?' };
            let url = format!("{realm}{joint}service={}&scope={}", escape(service), escape(&scope));
            self.client.get(&url.parse()?, basic, &[])?
        };
        match response.status().as_u16() {
            200 => {}
            400..=403 => return Err(self.refusal()),
            _ => bail!("the token server answers {}: try again later", response.status()),
        }
        let body = manifest::read_document(response.into_body().into_reader())?;
        let Token { token, access_token } = manifest::parse(&body).context("the token server")?;
        let token = token.filter(|token| !token.is_empty()).or(access_token);
        Ok(format!("Bearer {}", token.context("the token server sent no token")?))
    }

    pub(super) fn refusal(&self) -> Error {
        let problem = match self.login.get() {
            Some(Some(_)) => "the saved login was refused, or has no access to this image",
            _ => "the image is private or does not exist",
        };
        let host = &self.image.registry;
        anyhow!("{problem}: check the name, or run `docker login {host}` or `podman login {host}`")
    }
}

/// One value of a challenge such as `realm="https://host/token",service=host`.
fn parameter<'a>(mut challenge: &'a str, name: &str) -> Option<&'a str> {
    loop {
        let (key, rest) = challenge.split_once('=')?;
        let value;
        (value, challenge) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => rest.split_once(',').unwrap_or((rest, "")),
        };
        if key.trim_matches([',', ' ']).eq_ignore_ascii_case(name) {
            return Some(value);
        }
    }
}

fn escape(text: &str) -> String {
    let escape = |byte: u8| match byte {
        b'-' | b'.' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(escape).collect()
}
