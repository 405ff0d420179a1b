//! Calls to a systemd manager over D-Bus.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use zbus::connection::Builder;
use zbus::{Connection, DynamicType, Message, OwnedObjectPath, OwnedVariant};

use crate::cgroup::files;
use crate::config::ids::{IdRange, host_id};

const SERVICE: &str = "org.freedesktop.systemd1";
const OBJECT: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Bus {
    System,
    /// Kept in the state, since engines call later verbs with next to no environment.
    User {
        address: String,
        uid: u32,
    },
}

#[derive(Debug)]
pub struct Unreachable;

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the systemd cgroup driver cannot connect to D-Bus")
    }
}

impl Bus {
    pub fn of_user() -> Result<Self> {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let address = variable("DBUS_SESSION_BUS_ADDRESS")
            .or_else(|| Some(format!("unix:path={}/bus", variable("XDG_RUNTIME_DIR")?)))
            .context(
                "the systemd cgroup driver needs a login session: XDG_RUNTIME_DIR is not set",
            )?;
        Ok(Self::User { address, uid: outer_uid()? })
    }

    /// The connection begins and ends within one `block_on`, so zbus starts no thread for it.
    pub fn talk<T>(&self, conversation: impl AsyncFnOnce(&Manager) -> Result<T>) -> Result<T> {
        let builder = match self {
            Self::System => Builder::system(),
            Self::User { address, uid } => Builder::address(address.as_str()).user_id(*uid),
        };
        zbus::block_on(async {
            let connection = builder.method_timeout(PATIENCE).build().await;
            // zbus's message already holds its cause.
            let connection = connection.map_err(|error| anyhow::anyhow!("{error}"));
            let manager = Manager(connection.context(Unreachable)?);
            let outcome = conversation(&manager).await;
            manager.0.graceful_shutdown().await;
            outcome
        })
    }
}

/// The bus knows its caller by the uid outside, where rootless podman calls as uid 0 inside.
fn outer_uid() -> Result<u32> {
    let uid = rustix::process::geteuid().as_raw();
    let map = files::read(Path::new("/proc/self"), "uid_map")?;
    host_id(&IdRange::parse_map(&map), uid).context("the caller's uid is not mapped")
}

pub struct Manager(Connection);

impl Manager {
    pub async fn call(
        &self,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<Message> {
        Ok(self.0.call_method(Some(SERVICE), OBJECT, Some(MANAGER), method, body).await?)
    }

    /// Calls a method that queues a job, and waits for the job's end. Asking for it, unlike
    /// waiting for its signal, allows a deadline; the first answer is usually the last.
    pub async fn run_job(&self, method: &str, body: &(impl Serialize + DynamicType)) -> Result<()> {
        let job: OwnedObjectPath = self.call(method, body).await?.body().deserialize()?;
        let id: u32 = job.rsplit('/').next().unwrap_or_default().parse()?;
        let start = Instant::now();
        loop {
            match self.call("GetJob", &id).await {
                Err(error) if is_error(&error, "NoSuchJob") => return Ok(()),
                queued => queued?,
            };
            ensure!(start.elapsed() < PATIENCE, "systemd took over {} s", PATIENCE.as_secs());
            thread::sleep(start.elapsed() / 4);
        }
    }

    /// The cgroup below which the manager keeps its units.
    pub async fn control_group(&self) -> Result<String> {
        let (interface, body) =
            (Some("org.freedesktop.DBus.Properties"), (MANAGER, "ControlGroup"));
        let reply = self.0.call_method(Some(SERVICE), OBJECT, interface, "Get", &body).await;
        let value: OwnedVariant = reply.context("ask the user's systemd")?.body().deserialize()?;
        Ok(value.try_into()?)
    }
}

/// Whether the manager answered with the error whose name ends in `name`.
pub fn is_error(error: &anyhow::Error, name: &str) -> bool {
    matches!(error.downcast_ref(), Some(zbus::Error::MethodError(full, ..)) if full.ends_with(name))
}
