//! runbw beside crun and runc. `scripts/bench` runs this; docs/performance.md gives the method.

mod chart;
mod configs;
mod container;
mod driver;
mod engines;
mod floor;
#[path = "../../tests/harness/mod.rs"]
mod harness;
mod host;
mod images;
mod measure;
mod memory;
mod site;
mod starts;
mod table;
mod verbs;

use std::{fs, path::PathBuf, process::ExitCode};

use clap::Parser;

use crate::{measure::Bench, site::Site};

const MARKERS: [&str; 2] = ["<!-- bench:begin -->\n", "<!-- bench:end -->"];

/// Measures runbw beside crun and runc, and prints a Markdown table
#[derive(Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench")]
struct Options {
    /// Measure only the rows whose names contain one of these; a final `$` matches a name's end
    filters: Vec<String>,
    /// Take few samples, and use fewer containers and processes
    #[arg(long)]
    quick: bool,
    /// Measure this binary instead of building one
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_runbw"))]
    #[arg(hide_default_value = true)]
    runbw: PathBuf,
    /// Put the table into docs/performance.md and the chart into docs/performance.svg
    #[arg(long, conflicts_with_all = ["filters", "quick"])]
    write_docs: bool,
    /// `cargo bench` passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let runbw = std::path::absolute(&options.runbw).unwrap();
    harness::isolated_main(|host| compare(&Site::new(host, &runbw), options))
}

fn compare(site: &Site, options: Options) {
    let mut bench = Bench { filters: options.filters, quick: options.quick, outcomes: Vec::new() };
    for rows in [
        starts::headline,
        starts::other_hosts,
        starts::other_configs,
        starts::large_configs,
        verbs::one_container,
        verbs::system_calls,
        memory::rows,
        engines::rows,
        images::rows,
        // Last, since the kernel takes seconds to clean up after them.
        verbs::sweep,
        verbs::many_containers,
    ] {
        rows(&mut bench, site);
    }
    assert!(!bench.outcomes.is_empty(), "no row's name matches {:?}", bench.filters);

    let table = format!("{}\n{}\n", table::render(&bench.outcomes), site.describe());
    println!("\n{table}");
    let project = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
    let chart = if options.write_docs { "docs/performance.svg" } else { "target/performance.svg" };
    fs::write(project.join(chart), chart::render(&bench.outcomes)).unwrap();
    eprintln!("The chart is in {chart}.");
    if options.write_docs {
        let page = project.join("docs/performance.md");
        let text = fs::read_to_string(&page).unwrap();
        let [begin, end] = MARKERS
            .map(|marker| text.find(marker).unwrap_or_else(|| panic!("{page:?} lacks {marker}")));
        fs::write(page, [&text[..begin], MARKERS[0], &table, &text[end..]].concat()).unwrap();
    }
}
