//! Every intended difference from runc 1.4: its reason, and the tests that runc fails for it.
//!
//! One more applies throughout: errors have runbw's own words, except those that engines match on.

use crate::prelude::*;

/// Each reason, with the beginnings of its tests' names.
const DIFFERENCES: &[(&str, &[&str])] = &[
    (
        "runbw goes through bubblewrap.",
        &["secrets::bwrap_", "caller::bwrap_", "mounts::no_pivot_that_cannot"],
    ),
    ("runc has no `explain`.", &["explain::"]),
    (
        "A secret need not be in config.json: `-e` and `--env-file` take it from the caller.",
        &["secrets::option_", "bundles::secret_"],
    ),
    ("State, pid files and logs are private to their owner.", &["secrets::files_are_private"]),
    (
        "Checkpoint, restore and Intel RDT are refused.",
        &["bad_input::intel_rdt_", "features::intel_rdt_"],
    ),
    (
        "A field is never dropped or made up, and what the spec forbids is refused.",
        &["bad_input::gap_", "bad_input::mappings_without_", "bad_input::what_the_spec_forbids"],
    ),
    ("Editors write byte-order marks.", &["bad_input::byte_order_mark"]),
    (
        "No `capabilities` means none; runc leaves the process all of them.",
        &["process::no_capabilities_at_all"],
    ),
    (
        "`exec` is confined as the container was at `create`, whatever config.json says by then.",
        &["exec::exec_ignores_later_edits"],
    ),
    (
        "A process file without rlimits gets the container's.",
        &["exec::process_file_without_limits"],
    ),
    (
        "Without a mount namespace, runc's `exec` lands in the host's root.",
        &["exec::exec_finds_the_root_without"],
    ),
    (
        "Without a mount namespace, runc leaves its mounts behind and changes the host's.",
        &["mounts::container_without_a_mount", "mounts::containers_"],
    ),
    ("Called in a chroot, runc's `exec` lands outside it.", &["caller::root_in_a_chroot"]),
    ("runc's rootless `exec` cannot pass a seccomp listener on.", &["seccomp::listener_serves"]),
    (
        "A used-up quota of keys is worked around, or the error names its cure.",
        &["caller::used_up_keyring_quota"],
    ),
    ("A read-only root keeps the host's `nosuid` and `nodev`.", &["mounts::root_keeps_the_flags"]),
    (
        "The caller's umask and signal settings do not shape the container.",
        &["caller::odd_umask", "caller::ignored_signals", "caller::blocked_signals"],
    ),
    (
        "Paths may be long or symlinked, and relative ones are the caller's, not the bundle's.",
        &["caller::long_relative", "terminal::console_socket_may_have"],
    ),
    (
        "A config written for root runs for an ordinary user, who needs no set-up.",
        &[
            "ids::config_written_for_root",
            "bundles::hello_",
            "ids::one_id_tolerates",
            "mounts::sysfs_with_the_hosts_network",
            "caller::user_without_a_runtime_directory",
        ],
    ),
    (
        "Any mapping works: the container's root need not be mapped, be the caller, or reach the bundle.",
        &[
            "ids::one_id_need_not_be_root",
            "ids::caller_may_keep_its_id",
            "ids::mounts_belong_to",
            "ids::uids_and_gids_are_mapped_separately",
            "ids::root_may_lie_where",
            "ids::many_sources_that_only",
            "ids::additional_groups_",
        ],
    ),
    (
        "podman's `--group-add keep-groups` works, as with crun.",
        &["process::callers_groups_are_kept"],
    ),
    (
        "`HOME` is always set, whatever the image's passwd file is or holds.",
        &[
            "environment::home_is_found_among",
            "environment::no_variables_at_all",
            "environment::passwd_that_is",
        ],
    ),
    (
        "Processes are found without a cgroup, and `kill --all` means all for every signal.",
        &["lifecycle::ps_works_without", "signals::kill_all_reaches"],
    ),
    ("Output and errors that go to one file stay in order.", &["lifecycle::output_and_errors"]),
    ("Containers may share a cgroup.", &["lifecycle::deleting_one_of_two"]),
    ("`list` works before the first container.", &["lifecycle::list_works_before"]),
    (
        "Engines give exit code 126 only for the words `permission denied`.",
        &["logging::create_says_permission_denied_of_a_directory"],
    ),
    (
        "`features` lists no option that fails; runc's lists `defaults`.",
        &["features::every_listed_mount_option"],
    ),
    (
        "Hooks follow the spec; runc tells early ones `creating`, runs `poststart` during `create`, and fails on `poststop`.",
        &["hooks::hook_reads_the_state", "hooks::poststart_hook_", "hooks::failing_poststop"],
    ),
    ("`poststop` does not run if no earlier hook could have.", &["hooks::poststop_hook_does_not"]),
    (
        "A hook gets no descriptor of the runtime's, and cannot hang it.",
        &[
            "hooks::hook_holds_only",
            "hooks::hook_may_leave_a_daemon",
            "hooks::slow_hook_is_ended_with_its_children",
        ],
    ),
    (
        "Tight limits and wrong `--preserve-fds` do not break the runtime itself.",
        &["process::tight_rlimits", "process::preserving_a_descriptor_that"],
    ),
    (
        "A container may have a terminal when its caller has none.",
        &["terminal::terminal_works_for_a_caller", "terminal::run_rests"],
    ),
    (
        "runc waits for ever for a report from a program that has ended.",
        &["systemd::detached_run_returns_when"],
    ),
];

/// Runs a test. Under runc, one that is listed here must fail, which keeps the list true.
pub fn test(callers: &[Caller], body: impl FnOnce(&Host)) {
    let is_runc = std::env::var("RUNBW_TEST_RUNTIME").is_ok_and(|runtime| runtime == "runc");
    if is_runc && prefixes().any(|prefix| test_name().starts_with(prefix)) {
        isolated_and_failing(callers, body);
    } else {
        isolated(callers, body);
    }
}

fn prefixes() -> impl Iterator<Item = &'static str> {
    DIFFERENCES.iter().flat_map(|(_, tests)| tests.iter().copied())
}

#[test]
fn every_listed_test_exists() {
    let suite = std::process::Command::new(std::env::current_exe().unwrap());
    let tests = Call::new(suite).arg("--list").ok();
    for prefix in prefixes() {
        assert!(tests.lines().any(|test| test.starts_with(prefix)), "no test is named {prefix}");
    }
}
