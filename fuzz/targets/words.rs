//! The small grammars: image names, ids, signals, systemd's values, id maps and the mount table.
#![no_main]

#[allow(dead_code)]
#[path = "../../src/cgroup/systemd/annotations.rs"]
mod annotations;

use runbw::config::ids::IdRange;
use runbw::host::mountinfo::MountTable;
use runbw::image::source::Source;
use runbw::state::ContainerId;
use runbw::sys::signal::Signal;

type Property = (String, zbus::Variant<'static>);

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(Source::Registry(reference)) = text.parse() {
        // The store lists it under this name, and its parts go into URLs.
        let name = reference.to_string();
        assert!(
            matches!(name.parse(), Ok(Source::Registry(again)) if again == reference),
            "{name}"
        );
        assert!(!name.contains(['?', '#', '%', ' ', '\n']) && !name.contains("/../"));
    }
    if let Ok(id) = text.parse::<ContainerId>() {
        assert_eq!(std::path::Path::new(&*id).file_name(), Some(text.as_ref()));
    }
    let _ = text.parse::<Signal>();
    let _ = (annotations::parse("Wants", text), annotations::parse("TimeoutSec", text));
    let _ = IdRange::parse_map(text);
    let table = MountTable::read(text.as_bytes()).unwrap();
    table.entries().for_each(|entry| drop((entry.root(), entry.mount_point())));
});
