//! `explain` shows what a bundle would do, and does none of it.

use crate::prelude::*;

#[test]
fn explain_shows_the_command_the_mounts_in_order_and_the_isolation() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.tmpfs("/zebra", &[]).bind(&host.mkdir("data"), "/aardvark", &["bind", "ro"]);
        bundle.capabilities(&["CAP_KILL"]).save();
        let text = host.runtime(&["explain", "--bundle", "c"]).ok();
        for words in ["bwrap", "--clearenv --args 4", &host.mkdir("data"), "network", "CAP_KILL"] {
            assert_has(&text, words);
        }
        assert!(text.find("/zebra").unwrap() < text.rfind("/aardvark").unwrap(), "{text}");
    });
}

#[test]
fn explain_shows_names_and_never_values() {
    test(BOTH, |host| {
        host.bundle("c").env("TOKEN=hunter2").save();
        let text = host.runtime(&["explain", "-b", "c"]).ok();
        assert_has(&text, "TOKEN");
        assert_lacks(&text, "hunter2");
    });
}

#[test]
fn explain_changes_nothing() {
    test(BOTH, |host| {
        host.bundle("c").tmpfs("/new", &[]).sh("touch /ran").save();
        host.runtime(&["explain", "-b", "c"]).ok();
        assert!(!exists("c/rootfs/new") && !exists("c/rootfs/ran"));
        host.assert_nothing_left();
    });
}

#[test]
fn explain_names_a_wrong_field() {
    test(BOTH, |host| {
        host.bundle("c").set("/process/cwd", "relative").save();
        host.runtime(&["explain", "-b", "c"]).fails("process.cwd");
    });
}

#[test]
fn explain_lets_no_text_steer_the_terminal() {
    test(BOTH, |host| {
        let odd = "/a\x1b[2Jb";
        host.bundle("c")
            .bind(&host.mkdir(&odd[1..]), odd, &["bind"])
            .env(&format!("{odd}=1"))
            .args(&[odd])
            .save();
        assert_lacks(&host.runtime(&["explain", "-b", "c"]).ok(), "\x1b");
    });
}
