//! Whether busy processes take turns at one SQLite file.

use std::cell::{Cell, RefCell};
use std::io::{BufRead, BufReader, Read, Write, stdin, stdout};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use anyhow::{Context, Result};

use super::order::{self, Shop};
use super::report::{Measured, Target};
use super::rounds::{Effort, Load, Round};
use super::sqlite;

const CLIENTS: usize = 4;

pub async fn measure(effort: Effort) -> Result<Measured> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("shared.db");
    let ledger = sqlite::ledger(&path).await?;
    let start = || Process::start(&path, effort);
    let processes = [start()?, start()?, start()?];

    let round = async |(): &(), _| {
        let mut all = Round::default();
        processes.iter().try_for_each(Process::begin_round)?;
        for process in &processes {
            let round = process.end_round()?;
            all.latencies.extend(round.latencies);
            all.busy += round.busy;
            all.rate += round.rate;
        }
        Ok(all)
    };
    let [figures] = effort.compare([()], round).await?;

    let commits = processes.map(|process| process.commits.get());
    let total = commits.iter().sum();
    order::check(ledger.store().orders().await?, total)?;
    let measured = Measured::new(figures.median).rate("all three", figures);
    Ok((1..).zip(commits).fold(measured, |measured, (number, commits)| {
        let share = 100.0 * commits as f64 / total as f64;
        measured.finding(
            format!("commits by process {number}, %"),
            share,
            Some(Target::AtLeast(20.0)),
        )
    }))
}

/// Says that it is ready, and then answers each line with a round. It ends with its input.
pub async fn child(path: &Path, effort: Effort) -> Result<()> {
    let way = Shop::way(sqlite::ledger(path).await?);
    let mut round = Round::default();
    loop {
        writeln!(stdout(), "{}", serde_json::to_string(&round)?)?;
        if stdin().read_line(&mut String::new())? == 0 {
            return Ok(());
        }
        round = Load::first(CLIENTS).round(&way, effort.time()).await?;
    }
}

struct Process {
    child: Child,
    output: RefCell<BufReader<ChildStdout>>,
    commits: Cell<u64>,
}

impl Process {
    fn start(path: &Path, effort: Effort) -> Result<Self> {
        let mut command = super::child(effort)?;
        command.arg("--child-on").arg(path).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn()?;
        let output = BufReader::new(child.stdout.take().context("a child has no output")?).into();
        let process = Self { child, output, commits: Cell::new(0) };
        process.end_round()?;
        Ok(process)
    }

    fn begin_round(&self) -> Result<()> {
        Ok(writeln!(self.child.stdin.as_ref().context("a child has no input")?)?)
    }

    fn end_round(&self) -> Result<Round> {
        let line =
            self.output.borrow_mut().by_ref().lines().next().context("a child ended early")?;
        let round: Round = serde_json::from_str(&line?)?;
        self.commits.update(|commits| commits + round.latencies.len() as u64);
        Ok(round)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
