//! The printed table of attempt, answer and rows stored.

use std::fmt;

use anyhow::Result;
use idem::Outcome;

/// An error of the example application's own, which its story expects.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct AppError(pub &'static str);

/// Words for what an attempt got, calling a first answer `first`.
///
/// # Errors
/// The attempt's error, unless it is a refusal that a story expects. A failing database ends the run.
pub fn answer(result: Result<Outcome<impl fmt::Display>>, first: &str) -> Result<String> {
    match result {
        Ok(outcome) if outcome.replayed => Ok(format!("replayed {}", outcome.value)),
        Ok(outcome) => Ok(format!("{first} {}", outcome.value)),
        Err(error) if error.is::<AppError>() => Ok(format!("error: {error}")),
        Err(error) => match error.downcast_ref() {
            Some(mismatch @ idem::Error::PayloadMismatch { .. }) => {
                Ok(format!("PayloadMismatch ({})", mismatch.code()))
            }
            Some(idem::Error::Expired { reference: Some(reference), .. }) => {
                Ok(format!("Expired, see {reference}"))
            }
            Some(idem::Error::InProgress { .. }) => Ok("InProgress".into()),
            Some(idem::Error::NeedsReconciliation { .. }) => Ok("NeedsReconciliation".into()),
            Some(idem::Error::JobFailed { reason, .. }) => Ok(format!("JobFailed: {reason}")),
            _ => Err(error),
        },
    }
}

/// Attempts under the titles of their scenes, each with the rows stored after it.
pub struct Table {
    lines: Vec<Line>,
}

enum Line {
    Scene(String),
    Cells(Vec<String>),
}

impl Table {
    /// A table with a column for each kind of row that the story counts.
    pub fn new(counted: &[&str]) -> Self {
        let header = ["attempt", "answer"].iter().chain(counted).map(ToString::to_string);
        Self { lines: vec![Line::Cells(header.collect())] }
    }

    /// Starts a scene.
    pub fn scene(&mut self, title: &str) {
        self.lines.push(Line::Scene(title.to_owned()));
    }

    /// Adds an attempt.
    pub fn row(&mut self, attempt: &str, answer: &str, counts: &[i64]) {
        let words = [attempt, answer].map(str::to_owned).into_iter();
        self.lines.push(Line::Cells(words.chain(counts.iter().map(i64::to_string)).collect()));
    }

    fn width(&self, column: usize) -> usize {
        let widths = self.lines.iter().filter_map(|line| match line {
            Line::Scene(_) => None,
            Line::Cells(cells) => Some(cells.get(column)?.chars().count()),
        });
        widths.max().unwrap_or_default()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for line in &self.lines {
            match line {
                Line::Scene(title) => write!(f, "\n{title}")?,
                Line::Cells(cells) => {
                    for (column, cell) in cells.iter().enumerate() {
                        let width = self.width(column);
                        match column {
                            0 | 1 => write!(f, "  {cell:<width$}")?,
                            _ => write!(f, "  {cell:>width$}")?,
                        }
                    }
                }
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
