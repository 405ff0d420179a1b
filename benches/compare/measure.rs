//! Rows of the comparison, and how their samples are taken.

use std::{
    thread,
    time::{Duration, Instant},
};

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Runbw,
    Crun,
    Runc,
    /// bubblewrap alone.
    Bwrap,
    /// See `floor`.
    Floor,
}

/// Does a row's work once, checks that it was done, and returns the measurement.
pub type Trial<'a> = Box<dyn FnMut() -> f64 + 'a>;

pub fn trial<'a>(work: impl FnMut() -> f64 + 'a) -> Option<Trial<'a>> {
    Some(Box::new(work))
}

/// The milliseconds that `work` takes.
pub fn time(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

/// How a row's samples are grouped: each side gets one block in each round.
#[derive(Clone, Copy)]
pub struct Effort {
    rounds: usize,
    /// A block holds the trials that start within this time, and at least one.
    block: Duration,
    /// Whether a block opens with a trial that is not counted. That one fills caches, and pays
    /// for the kernel's clean-up after the block before.
    warm_up: bool,
}

impl Effort {
    pub const HEADLINE: Self =
        Self { rounds: 24, block: Duration::from_millis(100), warm_up: true };
    pub const USUAL: Self = Self { rounds: 6, block: Duration::from_millis(100), warm_up: true };
    /// For work that takes tenths of a second.
    pub const SLOW: Self = Self { rounds: 3, block: Duration::from_millis(400), warm_up: true };
    /// For work that takes seconds, or measures no time.
    pub const SINGLE: Self = Self { rounds: 2, block: Duration::ZERO, warm_up: false };
}

#[derive(Clone, Copy)]
pub enum Target {
    /// crun's median is at least this many times runbw's.
    Ratio(f64),
    Ahead,
    /// No worse than crun, give or take the difference between crun and itself.
    Level,
    /// runbw's median is below this.
    Below(f64),
    None,
}

#[derive(Clone)]
pub struct Row {
    pub name: String,
    pub target: Target,
    pub unit: &'static str,
    pub effort: Effort,
    /// This row's input is so many times that of the named row; its time may grow no more.
    pub scales: Option<(String, f64)>,
}

impl Row {
    pub fn new(name: impl Into<String>, target: Target) -> Self {
        Self { name: name.into(), target, unit: "ms", effort: Effort::USUAL, scales: None }
    }

    pub fn effort(self, effort: Effort) -> Self {
        Self { effort, ..self }
    }

    pub fn unit(self, unit: &'static str) -> Self {
        Self { unit, ..self }
    }

    pub fn scales(self, smaller: &Row, times: f64) -> Self {
        Self { scales: Some((smaller.name.clone(), times)), ..self }
    }
}

#[derive(Clone, Copy)]
pub struct Summary {
    pub median: f64,
    /// Absent where there are too few samples to tell it from the maximum.
    pub p99: Option<f64>,
}

impl Summary {
    fn of(mut samples: Vec<f64>) -> Option<Self> {
        samples.sort_by(f64::total_cmp);
        let last = samples.len().checked_sub(1)?;
        Some(Self {
            median: samples[last / 2].midpoint(samples[last.div_ceil(2)]),
            p99: (samples.len() >= 100).then(|| samples[(samples.len() * 99).div_ceil(100) - 1]),
        })
    }
}

pub struct Outcome {
    pub row: Row,
    pub runbw: Summary,
    pub crun: Option<Summary>,
    /// crun's work again, in blocks of its own: the noise.
    pub crun_again: Option<Summary>,
    pub runc: Option<Summary>,
    pub bwrap: Option<Summary>,
    pub floor: Option<Summary>,
}

pub struct Bench {
    pub filters: Vec<String>,
    pub quick: bool,
    pub outcomes: Vec<Outcome>,
}

impl Bench {
    /// Measures `row`, if it is wanted. `prepare` gives each side's work, or none if it has none.
    pub fn compare<'a>(&mut self, row: Row, mut prepare: impl FnMut(Side) -> Option<Trial<'a>>) {
        let name = format!("{}$", row.name.replace('`', ""));
        if !self.filters.is_empty() && !self.filters.iter().any(|text| name.contains(text)) {
            return;
        }
        eprint!("{} ... ", row.name);
        let began = Instant::now();
        let mut trials =
            [Side::Runbw, Side::Crun, Side::Runc, Side::Bwrap, Side::Floor].map(&mut prepare);
        let mut series =
            [Side::Runbw, Side::Crun, Side::Runc, Side::Crun, Side::Bwrap, Side::Floor]
                .map(|side| (side, Vec::new()));
        let (rounds, block) = match row.effort {
            Effort { rounds, block, .. } if self.quick => (rounds.div_ceil(3), block / 2),
            Effort { rounds, block, .. } => (rounds, block),
        };
        for round in 0..rounds {
            for turn in 0..series.len() {
                // Every other round runs backwards, so that no side always follows the same one.
                let turn = if round % 2 == 0 { turn } else { series.len() - 1 - turn };
                let (side, samples) = &mut series[turn];
                if let Some(trial) = &mut trials[*side as usize] {
                    sample(trial, block, row.effort.warm_up, samples);
                }
            }
        }
        drop(trials);
        let count = series[0].1.len();
        let [runbw, crun, runc, crun_again, bwrap, floor] =
            series.map(|(_, taken)| Summary::of(taken));
        let runbw = runbw.expect("runbw takes part in every row");
        eprintln!("{:.2} {} ({count} samples, {:.1?})", runbw.median, row.unit, began.elapsed());
        self.outcomes.push(Outcome { row, runbw, crun, crun_again, runc, bwrap, floor });
    }
}

fn sample(trial: &mut Trial, block: Duration, warm_up: bool, samples: &mut Vec<f64>) {
    // The kernel frees namespaces and cgroups in the background, well after their last process.
    thread::sleep(Duration::from_millis(40));
    if warm_up {
        trial();
    }
    let start = Instant::now();
    samples.push(trial());
    while start.elapsed() < block {
        samples.push(trial());
    }
}
