//! A bundle, fitted to this host and this caller. Making a plan changes nothing.

pub mod namespaces;
pub mod root;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use self::namespaces::Namespaces;
use self::root::RootPlan;
use crate::bwrap::scaffold::Scaffold;
use crate::config::hooks::Hooks;
use crate::config::namespaces::Kind;
use crate::config::process::Process;
use crate::config::scheduling::{Domain, MemoryPolicy};
use crate::config::sysctl::Sysctl;
use crate::config::text::Text;
use crate::config::{Annotations, Bundle};
use crate::host::caller::Caller;
use crate::log;

/// Asks for the Landlock scope that puts the host's abstract sockets out of reach.
pub const SCOPE_ABSTRACT_SOCKETS: &str = "org.runbw.scope-abstract-sockets";
/// podman's `--group-add keep-groups`.
const KEEP_GROUPS: &str = "run.oci.keep_original_groups";

/// What `runbw init` needs to make a container.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub bundle: PathBuf,
    pub namespaces: Namespaces,
    /// Whether init is root of the machine, which no user namespace limits.
    pub real_root: bool,
    pub root: RootPlan,
    pub hostname: Text,
    pub domainname: Text,
    pub sysctl: BTreeMap<Sysctl, Text>,
    pub process: Process,
    pub confinement: Confinement,
    pub hooks: Hooks,
}

/// What holds for every process of a container, those that `exec` adds too.
#[derive(Clone, Serialize, Deserialize)]
pub struct Confinement {
    /// The name of the session keyring; `None` keeps the caller's.
    pub keyring: Option<Text>,
    pub personality: Option<Domain>,
    pub memory_policy: Option<MemoryPolicy>,
    pub keep_groups: bool,
    pub scope_abstract_sockets: bool,
}

impl Plan {
    pub fn new(bundle: &Bundle, caller: &Caller) -> Result<(Self, Scaffold)> {
        let config = &bundle.config;
        let namespaces = Namespaces::plan(config, caller)?;
        let (root, scaffold) = RootPlan::new(bundle, &namespaces, caller)?;
        let mut process = config.process.clone();
        fit_process(&mut process, caller, namespaces.has(Kind::User))?;
        warn_of_lost_groups(&process, &namespaces, caller);
        require_selinux("linux.mountLabel", &config.linux.mount_label)?;
        let plan = Self {
            bundle: bundle.dir.clone(),
            real_root: caller.real_root && !namespaces.has(Kind::User),
            namespaces,
            root,
            hostname: config.hostname.clone(),
            domainname: config.domainname.clone(),
            sysctl: config.linux.sysctl.clone(),
            process,
            confinement: Confinement {
                keyring: None,
                personality: config.linux.personality.as_ref().map(|given| given.domain),
                memory_policy: config.linux.memory_policy.clone(),
                keep_groups: is_on(&config.annotations, KEEP_GROUPS),
                scope_abstract_sockets: is_on(&config.annotations, SCOPE_ABSTRACT_SOCKETS),
            },
            hooks: config.hooks.clone(),
        };
        Ok((plan, scaffold))
    }
}

/// Checks a process against what this host can do, for `create` and `exec` alike.
pub fn fit_process(process: &mut Process, caller: &Caller, own_user_namespace: bool) -> Result<()> {
    use crate::config::capabilities::Set;
    let held = if own_user_namespace { Set::ALL.0 } else { caller.capabilities };
    if let Some(capabilities) = &mut process.capabilities {
        capabilities.limit_to(held);
    }
    if !process.apparmor_profile.is_empty() && !apparmor_is_enabled() {
        let profile = std::mem::take(&mut process.apparmor_profile);
        ensure!(
            &*profile == "unconfined",
            "process.apparmorProfile: cannot apply {profile:?}: AppArmor is not enabled"
        );
    }
    require_selinux("process.selinuxLabel", &process.selinux_label)
}

fn warn_of_lost_groups(process: &Process, namespaces: &Namespaces, caller: &Caller) {
    let one_gid =
        |maps: &crate::config::ids::IdMaps| matches!(maps.gid[..], [one] if one.size == 1);
    let asks = process.user.additional_gids.iter().any(|&gid| gid != process.user.gid);
    if asks && !caller.is_privileged() && namespaces.id_maps.as_ref().is_some_and(one_gid) {
        log::warn("process.user.additionalGids: cannot be set with one mapped group");
    }
}

fn apparmor_is_enabled() -> bool {
    std::fs::read("/sys/module/apparmor/parameters/enabled").is_ok_and(|text| text == b"Y\n")
}

fn require_selinux(field: &str, label: &str) -> Result<()> {
    let possible = label.is_empty() || Path::new("/sys/fs/selinux/enforce").exists();
    ensure!(possible, "{field}: cannot apply {label:?}: SELinux is not enabled");
    Ok(())
}

fn is_on(annotations: &Annotations, name: &str) -> bool {
    annotations.get(name).is_some_and(|value| !matches!(&**value, "" | "0" | "false"))
}
