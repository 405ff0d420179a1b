//! How the kernel schedules the program and places its memory.

use crate::prelude::*;

#[test]
fn scheduler_policy_and_nice_value_are_set() {
    test(BOTH, |host| {
        let mut bundle = bundle_with_probe(host);
        let container = bundle
            .set("/process/scheduler", json!({"policy": "SCHED_BATCH", "nice": 19}))
            .sh("probe scheduler; exec sleep 1000")
            .start();
        container.output.wait_for("policy 3 nice 19");
        assert_eq!(container.exec(&[], "probe scheduler").ok(), "policy 3 nice 19");
    });
}

#[test]
fn scheduler_that_cannot_be_set_is_refused() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        for scheduler in [
            json!({"policy": "SCHED_NONE"}),
            json!({"policy": "SCHED_OTHER", "nice": 99}),
            json!({"policy": "SCHED_FIFO", "priority": 0}),
        ] {
            assert_refused(host, bundle.set("/process/scheduler", scheduler), "scheduler");
        }
    });
}

#[test]
fn io_priority_is_set() {
    test(BOTH, |host| {
        let mut bundle = host.bundle("c");
        bundle.set("/process/ioPriority", json!({"class": "IOPRIO_CLASS_BE", "priority": 6}));
        assert_eq!(bundle.sh("ionice").run().ok(), "best-effort: prio 6");
        assert_refused(host, bundle.set("/process/ioPriority/priority", 8), "ioPriority");
    });
}

#[test]
fn personality_is_set() {
    test(BOTH, |host| {
        let container = host
            .bundle("c")
            .set("/linux/personality/domain", "LINUX32")
            .sh("cat /proc/self/personality; exec sleep 1000")
            .start();
        container.output.wait_for("00000008");
        assert_eq!(container.exec(&[], "cat /proc/self/personality").ok(), "00000008");
    });
}

#[test]
fn memory_policy_is_set() {
    test(BOTH, |host| {
        if !exists("/proc/self/numa_maps") {
            return skip("the kernel has no NUMA");
        }
        let mut bundle = bundle_with_probe(host);
        let policy =
            json!({"mode": "MPOL_INTERLEAVE", "nodes": "0", "flags": ["MPOL_F_STATIC_NODES"]});
        let container = bundle
            .set("/linux/memoryPolicy", policy)
            .sh("probe memory-policy; exec sleep 1000")
            .start();
        container.output.wait_for("mode 0x8003 nodes 0x1");
        assert_eq!(container.exec(&[], "probe memory-policy").ok(), "mode 0x8003 nodes 0x1");
    });
}

/// The list of the CPUs that the caller may use, and the last of them.
fn several_cpus(host: &Host) -> Option<(String, String)> {
    let all = host.sh(&status_of("Cpus_allowed_list")).ok();
    let last = all.rsplit_once(['-', ','])?.1.to_owned();
    Some((all, last))
}

#[test]
fn callers_cpu_affinity_does_not_pass_to_the_container() {
    test(BOTH, |host| {
        let show = status_of("Cpus_allowed_list");
        let Some((all, last)) = several_cpus(host) else { return skip("one CPU") };
        let mut one = rustix::thread::CpuSet::new();
        one.set(last.parse().unwrap());
        rustix::thread::sched_setaffinity(None, &one).unwrap();
        assert_eq!(host.sh(&show).ok(), last);

        let container = host.bundle("c").sh(&format!("{show}; exec sleep 1000")).start();
        container.output.wait_for(&all);
        assert_eq!(container.exec(&[], &show).ok(), all);
    });
}

#[test]
fn cpu_affinity_applies_to_exec_alone() {
    test(BOTH, |host| {
        let show = status_of("Cpus_allowed_list");
        let Some((all, last)) = several_cpus(host) else { return skip("one CPU") };
        let mut bundle = host.bundle("c");
        let container = bundle
            .set("/process/execCPUAffinity/final", &last)
            .sh(&format!("{show}; exec sleep 1000"))
            .start();
        container.output.wait_for(&all);
        assert_eq!(container.exec(&[], &show).ok(), last);
    });
}
