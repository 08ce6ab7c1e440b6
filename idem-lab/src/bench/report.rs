//! What a case measured, and how that is printed.

use serde::{Deserialize, Serialize};

use super::rounds::{Effort, Figures};

#[derive(Serialize)]
pub struct Row {
    pub case: String,
    #[serde(flatten)]
    pub measured: Measured,
}

/// The first three are medians, in requests a second.
#[derive(Serialize, Deserialize)]
pub struct Measured {
    pub idem: f64,
    pub hand_written: Option<f64>,
    pub unprotected: Option<f64>,
    pub rates: Vec<Rate>,
    findings: Vec<Finding>,
}

#[derive(Serialize, Deserialize)]
pub struct Rate {
    pub way: String,
    #[serde(flatten)]
    pub figures: Figures,
}

#[derive(Serialize, Deserialize)]
struct Finding {
    name: String,
    value: f64,
    target: Option<Target>,
    met: Option<bool>,
}

#[derive(Serialize, Deserialize, Clone, Copy)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Measured {
    pub fn new(idem: f64) -> Self {
        Self { idem, hand_written: None, unprotected: None, rates: vec![], findings: vec![] }
    }

    /// idem beside the other ways, with its ratios to them and their targets.
    pub fn versus(
        idem: Figures,
        hand_written: (Figures, Option<Target>),
        unprotected: Option<(Figures, Option<Target>)>,
    ) -> Self {
        let mut measured = Self::new(idem.median).rate("idem", idem);
        measured.hand_written = Some(hand_written.0.median);
        measured.unprotected = unprotected.map(|(figures, _)| figures.median);
        for (way, other) in [("hand-written", Some(hand_written)), ("unprotected", unprotected)] {
            if let Some((figures, target)) = other {
                let ratio = idem.median / figures.median;
                measured =
                    measured.rate(way, figures).finding(format!("idem / {way}"), ratio, target);
            }
        }
        measured
    }

    pub fn rate(mut self, way: impl Into<String>, figures: Figures) -> Self {
        self.rates.push(Rate { way: way.into(), figures });
        self
    }

    pub fn finding(mut self, name: impl Into<String>, value: f64, target: Option<Target>) -> Self {
        let met = target.map(|target| match target {
            Target::AtLeast(least) => value >= least,
            Target::AtMost(most) => value <= most,
        });
        self.findings.push(Finding { name: name.into(), value, target, met });
        self
    }
}

pub fn markdown(rows: &[Row], effort: Effort) -> String {
    let mut findings = String::from("| case | figure | measured | target |\n|---|---|--:|---|\n");
    let mut rates = String::from(
        "| case | way | median, a second | slowest to fastest round | p99, ms | busy errors |\n\
         |---|---|--:|--:|--:|--:|",
    );
    for Row { case, measured } in rows {
        let once = |line| if line == 0 { format!("`{case}`") } else { String::new() };
        for (line, Finding { name, value, target, met }) in measured.findings.iter().enumerate() {
            let verdict = if *met == Some(true) { "met" } else { "**missed**" };
            let target = match target {
                Some(Target::AtLeast(least)) => format!("at least {least}: {verdict}"),
                Some(Target::AtMost(most)) => format!("at most {most}: {verdict}"),
                None => String::new(),
            };
            findings += &format!("| {} | {name} | {} | {target} |\n", once(line), number(*value));
        }
        for (line, Rate { way, figures }) in measured.rates.iter().enumerate() {
            let [median, slowest, fastest] =
                [figures.median, figures.slowest, figures.fastest].map(number);
            let (p99, busy) = (figures.p99_ms.map(number).unwrap_or_default(), figures.busy_errors);
            rates += &format!(
                "\n| {} | {way} | {median} | {slowest} to {fastest} | {p99} | {busy} |",
                once(line)
            );
        }
    }
    format!("{effort}\n\n{findings}\n{rates}")
}

/// As many decimals as the size deserves, with the thousands grouped.
pub fn number(value: f64) -> String {
    match value {
        _ if value.fract() == 0.0 || (100.0..f64::INFINITY).contains(&value) => {
            count(value.round() as u64)
        }
        ..0.1 => format!("{value:.3}"),
        ..10.0 => format!("{value:.2}"),
        _ => format!("{value:.1}"),
    }
}

pub fn count(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", self::count(count / 1000), count % 1000),
    }
}
