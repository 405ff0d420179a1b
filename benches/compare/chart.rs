//! The headline rows as an SVG bar chart.

use crate::{
    measure::{Outcome, Target},
    table::{number, ratio},
};

const WIDTH: usize = 760;
const BAR_LEFT: usize = 110;
const LONGEST_BAR: f64 = 470.0;
const LINE: usize = 19;

/// Draws each row that has a ratio to reach, on a scale of its own. Rows that only repeat one on
/// another host (their names end in a bracket) are left to the table.
pub fn render(outcomes: &[Outcome]) -> String {
    let mut body = String::new();
    let mut y = 28;
    body += &text(16, y, "16", "Median time, shorter is better");
    for outcome in outcomes {
        if !matches!(outcome.row.target, Target::Ratio(_)) || outcome.row.name.ends_with(']') {
            continue;
        }
        y += LINE + 12;
        body += &text(16, y, "14", &outcome.row.name.replace('`', ""));
        let bars = [
            ("runbw", "#1a7f5a", Some(outcome.runbw)),
            ("crun", "#5b7fb5", outcome.crun),
            ("runc", "#9aa4b1", outcome.runc),
            ("bwrap alone", "#cdd3da", outcome.bwrap),
            ("floor", "#cdd3da", outcome.floor),
        ];
        let longest = bars.iter().filter_map(|bar| Some(bar.2?.median)).fold(0.0, f64::max);
        for (name, colour, summary) in bars {
            let Some(summary) = summary else { continue };
            y += LINE;
            let length = (summary.median / longest * LONGEST_BAR).ceil() as usize;
            let mut label = format!("{} {}", number(summary.median), outcome.row.unit);
            if let ("runbw", Some(lead)) = (name, ratio(outcome.crun, Some(summary))) {
                label += &format!(", {lead:.1}x as fast as crun");
            }
            body += &text(28, y, "12", name);
            body += &format!(
                "<rect x='{BAR_LEFT}' y='{}' width='{length}' height='14' fill='{colour}'/>\n",
                y - 11
            );
            body += &text(BAR_LEFT + length + 6, y, "12", &label);
        }
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{}' role='img' \
         font-family='sans-serif' fill='#1f2328'>\n<title>runbw beside crun and runc</title>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n",
        y + 18
    )
}

fn text(x: usize, y: usize, size: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x='{x}' y='{y}' font-size='{size}'>{words}</text>\n")
}
