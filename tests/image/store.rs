//! The store stays whole, whatever runs at once, is killed or runs out of room.

use std::io::Read;

use rustix::process::Signal;

use crate::build::*;
use crate::server::serve;
use crate::*;

#[test]
fn images_are_listed_shared_by_content_and_removed_by_name_or_id() {
    isolated(ALL, |host| {
        Image::saying("hello").save(host, "a");
        Image::saying("hello").save(host, "b\x1b[2J");
        let id = image(host, "pull oci:a").ok();
        assert_eq!(image(host, "pull oci:b\x1b[2J").ok(), id);
        assert_eq!(stored(host, "images").len(), 1);

        let listed = image(host, "list --format json").json();
        assert_eq!(listed[0]["name"], format!("oci:{}/a", host.dir.display()));
        assert_eq!(listed[1]["id"], id);
        let table = image(host, "list").ok();
        assert!(table.matches(&id[7..19]).count() == 2 && !table.contains('\x1b'), "{table}");

        refused(image(host, "remove oci:a oci:c"), "no image \"oci:c\"");
        image(host, "remove oci:a").ok();
        assert_eq!(stored(host, "images").len(), 1);
        image(host, "remove").arg(&id[7..19]).ok();
        assert_store_is_empty(host);
    })
}

#[test]
fn the_store_is_private_and_versioned() {
    isolated(&[User], |host| {
        Image::saying("hello").save(host, "app");
        let data = host.dir.join("da,ta:\\");
        for umask in ["000", "777"] {
            let script = format!("umask {umask}; $RUNTIME image run -u user oci:app");
            assert_eq!(host.sh(&script).env("XDG_DATA_HOME", data.join(umask)).ok(), "hello");
            assert_eq!(host.admin(&format!("stat -c %a da*/{umask}/runbw")), "700");
        }
        assert_eq!(read(data.join("000/runbw/version")), "1\n");
        host.write(data.join("000/runbw/version"), "2\n");
        refused(image(host, "list").env("XDG_DATA_HOME", data.join("000")), "version \"2\"");

        host.admin("mkdir -pm 777 theirs/runbw");
        refused(image(host, "list").env("XDG_DATA_HOME", host.dir.join("theirs")), "another user");
    })
}

#[test]
fn a_store_that_cannot_hold_an_overlay_is_named_with_the_cure() {
    isolated(&[User], |host| {
        Image::saying("hello").save(host, "app");
        let [lower, upper, work] = ["lower", "upper", "work"].map(|name| host.mkdir(name));
        let options = format!("lowerdir={lower},upperdir={upper},workdir={work}");
        host.admin(&format!("mount -t overlay -o {options} overlay home"));
        refused(image(host, "run oci:app"), "set XDG_DATA_HOME");
        let cured = image(host, "run oci:app").env("XDG_DATA_HOME", host.mkdir("data"));
        assert_eq!(cured.ok(), "hello");
    })
}

#[test]
fn pulls_runs_and_removals_at_once_lose_nothing() {
    isolated(ROOTLESS, |host| {
        Image::saying("hello").save(host, "app");
        let churn =
            "while [ ! -e stop ]; do $RUNTIME image remove oci:app || true; sleep 0.05; done";
        let mut remover = host.sh(churn).spawn();
        for _ in 0..4 {
            let runs: Vec<_> = (0..4).map(|_| image(host, "run oci:app").spawn()).collect();
            for outcome in runs.into_iter().map(|mut run| run.wait()) {
                assert_eq!((&*outcome.ok(), &*outcome.stderr), ("hello", ""));
            }
        }
        host.write("stop", "");
        remover.wait().ok();
        let pulls: Vec<_> = (0..4).map(|_| image(host, "pull oci:app").spawn()).collect();
        pulls.into_iter().for_each(|mut pull| drop(pull.wait().ok()));
        assert_eq!((stored(host, "images").len(), stored(host, "work").len()), (1, 0));
    })
}

#[test]
fn a_killed_pull_leaves_no_image_and_the_next_clears_up() {
    isolated(ALL, |host| {
        let manifest = Image::saying("hello").save(host, "app");
        serve(5000, move |mut request| {
            if request.is_for(&manifest["layers"][1]) && request.repeats == 0 {
                return drop(request.stream.read(&mut [0]));
            }
            request.reply_with_content();
        });
        let mut pull = image(host, "pull localhost:5000/app").spawn();
        let is_half_done =
            || stored(host, "work").iter().any(|dir| dir.join("rootfs/bin").exists());
        eventually("the first layer is unpacked", is_half_done);
        pull.signal(Signal::KILL);
        pull.wait();
        host.assert_nothing_left();
        assert_eq!(
            (image(host, "list -f json").json(), stored(host, "images").len()),
            (json!([]), 0)
        );

        assert_eq!(image(host, "run localhost:5000/app").ok(), "hello");
        assert!(stored(host, "work").is_empty());
    })
}

#[test]
fn an_image_is_on_disk_before_it_looks_whole() {
    isolated(&[User], |host| {
        Image::saying("hello").save(host, "app");
        host.sh("strace -fo trace -e 'trace=/^(syncfs|rename.*)$' $RUNTIME image pull oci:app")
            .ok();
        let trace = read("trace");
        assert!(trace.find("syncfs(").unwrap() < trace.find("/images/").unwrap(), "{trace}");
    })
}

#[test]
fn a_full_disk_is_named_and_costs_no_stored_image() {
    isolated(ROOTLESS, |host| {
        host.admin("mount -t tmpfs -o size=8m small home");
        Image::saying("hello").save(host, "small");
        image(host, "pull oci:small").ok();
        Image::new([Layer::default().file("large", 0o644, noise(1, 9 << 20))]).save(host, "app");
        serve(5000, |request| request.reply_with_content());
        for source in ["oci:app", "localhost:5000/app"] {
            refused(image(host, "pull").arg(source), "no space left on device");
            assert_eq!((stored(host, "images").len(), stored(host, "work").len()), (1, 0));
        }
        assert_eq!(host.admin("cat home/.local/share/runbw/images/*/rootfs/word"), "hello");
        host.sh("cat /dev/zero >home/filler || $RUNTIME image remove oci:small").ok();
        assert_store_is_empty(host);
    })
}

#[test]
fn an_image_removed_during_a_run_goes_when_the_run_ends() {
    isolated(ALL, |host| {
        Image::saying("hello").save(host, "app");
        let script = "echo ready; until [ -e /gate/open ]; do sleep 0.02; done; cat /word";
        let mut run = sh(host, "-v ./gate:/gate oci:app", script).spawn();
        run.wait_for("ready");
        image(host, "remove oci:app").ok();
        assert_eq!(image(host, "list -f json").json(), json!([]));
        host.write("gate/open", "");
        assert_eq!(run.wait().ok(), "ready\nhello");
        assert_store_is_empty(host);
    })
}

#[test]
fn what_a_run_writes_is_private_and_goes_with_it_even_when_killed() {
    isolated(ALL, |host| {
        Image::saying("hello").save(host, "app");
        let script =
            "echo changed >/word; rm -r /var; mkdir -p /a/b; chown 9:9 /a/b; chmod 0 /a/b /a
            echo ready; sleep 600";
        let mut first = sh(host, "oci:app", script).spawn();
        first.wait_for("ready");
        assert_eq!(read(stored(host, "work")[0].join("rootfs/word")), "changed\n");
        assert_eq!(sh(host, "oci:app", "cat /word; ls -d /var; mkdir -m 0 /a").ok(), "hello/var");
        first.signal(Signal::KILL);
        first.wait();
        host.assert_nothing_left();
        assert!(stored(host, "work").is_empty(), "{}", first.stderr());
    })
}

#[test]
fn a_run_that_is_killed_before_its_container_exists_leaves_no_files() {
    isolated(&[User], |host| {
        Image::saying("hello").save(host, "app");
        image(host, "pull oci:app").ok();
        let killed = "strace -o trace -e trace=socketpair -e inject=socketpair:signal=KILL:when=2";
        host.sh(&format!("{killed} $RUNTIME image run oci:app")).outcome();
        assert!(read("trace").contains("killed by SIGKILL"));
        eventually("the run's files are gone", || stored(host, "work").is_empty());
    })
}
