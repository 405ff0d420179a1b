//! The outcomes as a Markdown table.

use crate::measure::{Outcome, Summary, Target};

pub fn render(outcomes: &[Outcome]) -> String {
    let mut table = String::from(
        "| Work | Unit | runbw | crun | runc | bwrap alone | Floor | crun / runbw | runc / runbw \
         | crun / floor | crun / crun | Target |\n|---|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|---|\n",
    );
    for outcome in outcomes {
        let runbw = Some(outcome.runbw);
        let cells = [
            outcome.row.name.clone(),
            outcome.row.unit.to_owned(),
            figures(runbw),
            figures(outcome.crun),
            figures(outcome.runc),
            figures(outcome.bwrap),
            figures(outcome.floor),
            times(ratio(outcome.crun, runbw)),
            times(ratio(outcome.runc, runbw)),
            times(ratio(outcome.crun, outcome.floor)),
            times(ratio(outcome.crun, outcome.crun_again)),
            verdict(outcome, outcomes),
        ];
        table += &format!("| {} |\n", cells.join(" | "));
    }
    table
        + "\nEach cell is a median, followed by the 99th percentile where there are 100 samples.\n"
}

pub fn ratio(dividend: Option<Summary>, divisor: Option<Summary>) -> Option<f64> {
    Some(dividend?.median / divisor?.median).filter(|ratio| ratio.is_finite())
}

/// `value` to three significant digits, or as a whole number.
pub fn number(value: f64) -> String {
    let decimals = usize::from(value < 10.0) + usize::from(value < 100.0);
    format!("{value:.decimals$}")
}

fn figures(summary: Option<Summary>) -> String {
    match summary {
        Some(Summary { median, p99: Some(p99) }) => format!("{} ({})", number(median), number(p99)),
        Some(Summary { median, p99: None }) => number(median),
        None => String::new(),
    }
}

fn times(ratio: Option<f64>) -> String {
    ratio.map(|ratio| format!("{}x", number(ratio))).unwrap_or_default()
}

fn verdict(outcome: &Outcome, all: &[Outcome]) -> String {
    let judge = |goal: String, met| format!("{goal}: {}", if met { "met" } else { "**missed**" });
    let lead = ratio(outcome.crun, Some(outcome.runbw)).unwrap_or_default();
    let noise = ratio(outcome.crun, outcome.crun_again).map_or(0.0, |same| (same - 1.0).abs());
    let against_crun = match outcome.row.target {
        Target::Ratio(least) => Some(judge(format!("{least}x"), lead >= least)),
        Target::Ahead => Some(judge("ahead".into(), lead > 1.0)),
        Target::Level => Some(judge("no worse".into(), lead >= 1.0 - noise)),
        Target::Below(most) => Some(judge(format!("below {most}"), outcome.runbw.median < most)),
        Target::None => None,
    };
    let linear = outcome.row.scales.as_ref().and_then(|(name, times)| {
        let smaller = all.iter().find(|other| other.row.name == *name)?;
        let growth = outcome.runbw.median / smaller.runbw.median;
        Some(judge(format!("linear ({growth:.1}x for {times}x)"), growth <= *times))
    });
    against_crun.into_iter().chain(linear).collect::<Vec<_>>().join("; ")
}
