//! The state directory: damaged, from the future, or not the caller's.

use std::fs;
use std::path::PathBuf;

use crate::harness::*;
use crate::stand_in::StandIn;

fn state_file(host: &Host, id: &str) -> PathBuf {
    host.state_root().join(id).join("state.json")
}

#[test]
fn a_damaged_state_breaks_neither_list_nor_forced_delete() {
    isolated(&[User], |host| {
        let healthy = host.bundle("healthy").start();
        let mut bundle = host.bundle("c");
        type Damage = fn(&str) -> Option<Vec<u8>>;
        let damages: [Damage; 6] = [
            |_| None,
            |_| Some(Vec::new()),
            |text| Some(text[..text.len() / 2].into()),
            |text| Some(vec![0; text.len()]),
            |_| Some(b"\xff\xfe not JSON".into()),
            |_| Some(br#"{"version": 1}"#.into()),
        ];
        for damage in damages {
            let container = bundle.args(&["true"]).start();
            container.wait_until_stopped();
            let file = state_file(host, "c");
            match damage(&read(&file)) {
                Some(bytes) => fs::write(file, bytes).unwrap(),
                None => fs::remove_file(file).unwrap(),
            }
            assert!(host.runtime(&["list"]).ok().contains("healthy"));
            container.call("start", &[]).fails("runbw: error: ");
            container.destroy();
            assert!(!host.state_root().join("c").exists());
        }
        assert_eq!(healthy.status(), "running");
    });
}

#[test]
fn forced_delete_ends_a_running_container_whose_state_is_damaged() {
    isolated(&[Root, User], |host| {
        let mut bundle = host.bundle("c");
        let container =
            bundle.without_pid_namespace().sh("(setsid sleep 777 &); sleep 1000").start();
        fs::write(state_file(host, "c"), "{").unwrap();
        container.destroy();
        host.assert_nothing_left();
    });
}

#[test]
fn a_state_from_a_newer_version_is_refused_and_kept() {
    isolated(&[User], |host| {
        host.bundle("healthy").start();
        let container = host.bundle("c").start();
        let file = state_file(host, "c");
        let original = read(&file);
        assert_eq!(serde_json::from_str::<Value>(&original).unwrap()["version"], 1);
        fs::write(&file, r#"{"version": 2, "shape": "unknown"}"#).unwrap();

        for (verb, options) in [("state", &[][..]), ("kill", &[]), ("delete", &["--force"])] {
            container.call(verb, options).fails("version 2");
        }
        assert!(host.runtime(&["list"]).ok().contains("healthy"));
        fs::write(&file, original).unwrap();
        assert_eq!(container.status(), "running");
    });
}

#[test]
fn an_id_cannot_lead_out_of_the_state_directory() {
    isolated(&[Root], |host| {
        let outside = StandIn::new(host, "outside");
        host.bundle("c").save();
        host.admin("mkdir -m 700 state");
        for id in ["../outside", "../outside/new", outside.path(), "..", ".", "", "a/b"] {
            for verb in [&["create", "--bundle", "c"][..], &["delete", "--force"], &["state"]] {
                let outcome = host.runtime(&["--root", "state"]).args(verb).arg(id).outcome();
                outcome.fails("id");
                outside.assert_unchanged(id);
            }
        }
        assert_eq!(fs::read_dir("state").unwrap().count(), 0);
    });
}

#[test]
fn a_directory_that_is_no_containers_keeps_its_files() {
    isolated(&[Root, User], |host| {
        let documents = StandIn::new(host, "documents");
        host.bundle("c").save();
        for verb in [&["create", "--bundle", "c"][..], &["delete", "--force"]] {
            host.runtime(&["--root", "."])
                .args(verb)
                .arg("documents")
                .fails("no container's state");
            documents.assert_unchanged(verb[0]);
        }
    });
}

#[test]
fn a_state_directory_that_someone_else_owns_is_refused() {
    isolated(&[Root, User], |host| {
        host.bundle("c").save();
        host.admin(&format!("mkdir -m 777 theirs; chown {} theirs", Subordinate.id()));
        host.runtime(&["--root", "theirs", "create", "--bundle", "c", "c"]).fails("theirs");
        assert_eq!(fs::read_dir("theirs").unwrap().count(), 0);
        host.assert_nothing_left();
    });
}

#[test]
fn a_state_directory_planted_in_tmp_is_refused() {
    isolated(&[User], |host| {
        host.admin("mount -t tmpfs tmp /tmp");
        let mut bundle = host.bundle("c");
        bundle.args(&["true"]);
        let run = || bundle.run().env_remove("XDG_RUNTIME_DIR");
        run().ok();
        let root = host.admin("ls -d /tmp/*");
        host.admin("install -d -m 700 -o tester private");
        let private = StandIn::new(host, "private");
        for plant in [
            format!("install -d -m 777 -o mapper {root}"),
            format!("install -d -m 777 -o tester {root}"),
            format!("ln -s {} {root}", private.path()),
        ] {
            host.admin(&format!("rm -r {root}; {plant}"));
            run().fails(&root);
            private.assert_unchanged(&plant);
        }
    });
}

#[test]
fn list_of_very_many_is_whole_and_in_order() {
    isolated(&[User], |host| {
        let _first = host.bundle("c000").create();
        let root = host.state_root();
        let state = read(root.join("c000/state.json"));
        let ids: Vec<_> = (0..300).map(|number| format!("c{number:03}")).collect();
        for id in &ids[1..] {
            host.write(
                root.join(id).join("state.json"),
                state.replace("\"c000\"", &format!("{id:?}")),
            );
        }
        let listed = host.runtime(&["list", "--format", "json"]).json();
        let listed: Vec<_> = listed.as_array().unwrap().iter().map(|state| &state["id"]).collect();
        assert_eq!(json!(listed), json!(ids));
        let no_threads = format!(
            "prlimit --nproc=1 {} --root {} list -q",
            host.binary.display(),
            root.display()
        );
        assert_eq!(host.sh(&no_threads).ok(), ids.join("\n"));
        ids[1..].iter().for_each(|id| fs::remove_dir_all(root.join(id)).unwrap());
    });
}
