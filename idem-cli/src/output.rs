//! Everything that is printed. Stored text passes through [`inert`] on its way out.

use std::fmt::Write as _;
use std::io::{self, ErrorKind, Write};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use clap::error::ContextValue;
use comfy_table::Table;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::secrets::may_contain_password;

/// Answers go to standard output, and all else to standard error.
pub struct Output {
    pub json: bool,
    progress: ProgressBar,
}

impl Output {
    pub fn new(json: bool) -> Self {
        let style = ProgressStyle::with_template("{spinner} {human_pos} rows read in {elapsed}");
        let progress = ProgressBar::new_spinner()
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
            .with_finish(ProgressFinish::AndClear);
        Self { json, progress }
    }

    /// For `Ledger::with_progress`. It draws only on a terminal.
    pub fn progress(&self) -> impl Fn(u64) + Send + Sync + 'static {
        let progress = self.progress.clone();
        move |rows| progress.inc(rows)
    }

    /// Prints the answer, as JSON or as `text`, whose stored parts must be [`inert`] already.
    pub fn answer(&self, json: &impl Serialize, text: &str) -> Result<()> {
        if self.json {
            self.verbatim(format!("{}\n", inert(&serde_json::to_string(json)?)))
        } else {
            self.verbatim(format!("{}\n", text.trim_end()))
        }
    }

    /// For text that is ours, or that the user needs byte for byte.
    pub fn verbatim(&self, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.progress.finish_and_clear();
        let mut stdout = io::stdout().lock();
        match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write the answer"),
        }
    }

    pub fn note(&self, text: &str) {
        self.progress.suspend(|| tell(text));
    }

    /// Says what will be lost, and stops unless `--yes` was given.
    pub fn confirm(&self, loss: &str, yes: bool) -> Result<()> {
        self.note(&format!("{loss}."));
        ensure!(yes, "nothing was changed; add --yes to go ahead");
        Ok(())
    }
}

fn tell(message: &str) {
    // A failure here has nowhere left to be reported.
    let _ = writeln!(io::stderr(), "{}", inert(message));
}

pub fn error(error: &anyhow::Error) {
    tell(&format!("error: {error:#}").replace('\n', "; "));
}

/// clap quotes a stray argument, which may be a URL that has lost its `--database`.
pub fn usage_error(error: &clap::Error) {
    let mut message = error.to_string();
    for (_, value) in error.context() {
        if let ContextValue::String(text) = value
            && may_contain_password(text)
        {
            message = message.replace(&format!("{text}'"), "(not shown)'");
        }
    }
    message.lines().for_each(tell);
}

/// Writes as `\uXXXX` whatever could command a terminal, break a line or reorder text. JSON on one
/// line keeps its meaning, since it can have those only inside strings.
pub fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let lays_out = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || lays_out {
            let _ = write!(shown, "\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
    }
    shown
}

/// A dash stands for an empty cell.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [impl AsRef<str>; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    let shown = |cell: &str| if cell.is_empty() { "-".into() } else { inert(cell) };
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| shown(cell.as_ref()))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// One line for each field that has a value. Unlike a table, it never pads or folds a long one.
pub fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let given = fields.into_iter().filter(|(_, value)| !value.is_empty());
    given.map(|(name, value)| format!("{name:<11}{}\n", inert(&value))).collect()
}

/// RFC 3339, in UTC.
pub fn time(time: SystemTime) -> String {
    let mut text = String::new();
    // humantime panics before 1970 and fails after 9999, and a row edited by hand can be either.
    let fits = time >= SystemTime::UNIX_EPOCH
        && write!(text, "{}", humantime::format_rfc3339_millis(time)).is_ok();
    if fits { text } else { "out of range".into() }
}

/// The value's text, or none.
pub fn or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// "1 result", "2 results".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
