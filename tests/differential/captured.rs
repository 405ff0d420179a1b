//! The configs in tests/configs, fitted to the test's host and caller.

use std::path::Path;

use crate::harness::{Bundle, Host, User, Value, json};

macro_rules! configs {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../configs/", $name, ".json")))),*] };
}

pub const CONFIGS: [(&str, &str); 8] = configs![
    "buildah",
    "ctr",
    "docker",
    "podman4-pod-member",
    "podman4-privileged",
    "podman4-rootful",
    "podman5-keep-id",
    "podman5-rootless"
];

/// Gives the bundle a captured config, in which only what names the capturing machine is changed.
/// Namespaces by path become those of the process `pod`.
pub fn adopt(host: &Host, bundle: &mut Bundle, text: &str, pod: i32) {
    let text = text.replace("/proc/774/", &format!("/proc/{pod}/"));
    let own = std::mem::replace(&mut bundle.config, serde_json::from_str(&text).unwrap());
    bundle.set("/root/path", "rootfs").set("/process/terminal", false).unset("/hooks");
    bundle.set("/linux/cgroupsPath", &own["linux"]["cgroupsPath"]);
    bundle.set("/process/rlimits", json!([{"type": "RLIMIT_NOFILE", "soft": 512, "hard": 1024}]));
    for mount in list(bundle, "/mounts").filter(|mount| mount["type"] == "bind") {
        let destination = mount["destination"].as_str().unwrap();
        let source = format!("sources{destination}");
        let is_directory = matches!(destination, "/data" | "/dev/shm");
        mount["source"] =
            json!(if is_directory { host.mkdir(source) } else { host.write(source, "") });
    }
    if !host.is_root() {
        make_rootless(host, bundle, &own, pod);
    }
}

/// The file that podman gives `exec --process`, fitted to an adopted config.
pub fn exec_process(bundle: &Bundle, args: &[&str]) -> String {
    let text = include_str!("../configs/podman4-exec-process.json");
    let mut process: Value = serde_json::from_str(text).unwrap();
    (process["args"], process["terminal"]) = (json!(args), json!(false));
    process["rlimits"] = bundle.config["process"]["rlimits"].clone();
    if bundle.config["linux"]["uidMappings"].as_array().is_some_and(|ranges| ranges.len() == 1) {
        process["user"] = json!({"uid": 0, "gid": 0});
    }
    process.to_string()
}

/// runc needs to be told what an ordinary user cannot have.
fn make_rootless(host: &Host, bundle: &mut Bundle, own: &Value, pod: i32) {
    bundle.unset("/linux/resources").unset("/process/user/additionalGids");
    if list(bundle, "/linux/namespaces").any(|namespace| namespace.get("path").is_some()) {
        bundle.join_namespace("user", &format!("/proc/{pod}/ns/user"));
    } else {
        bundle.map_ids(own["linux"]["uidMappings"].clone());
    }
    // A user namespace can only bind those that this machine has.
    if let Some(devices) = bundle.field("/linux/devices").as_array_mut() {
        devices.retain(|device| Path::new(device["path"].as_str().unwrap()).exists());
    }
    let sysctls = bundle.field("/linux/sysctl").as_object_mut();
    sysctls.map(|sysctls| sysctls.insert("net.ipv4.ping_group_range".into(), json!("0 0")));
    if host.caller == User {
        bundle.set("/process/user/uid", 0).set("/process/user/gid", 0);
        for mount in list(bundle, "/mounts") {
            mount["options"].as_array_mut().unwrap().retain(|option| option != "gid=5");
        }
    }
}

fn list<'a>(bundle: &'a mut Bundle, path: &str) -> impl Iterator<Item = &'a mut Value> {
    bundle.field(path).as_array_mut().unwrap().iter_mut()
}
