//! Measurements of idem, on databases that they start and remove by themselves.

#![forbid(unsafe_code)]

mod bench;
mod drill;

use clap::Parser;

/// Measurements of idem, on throwaway databases
#[derive(Parser)]
enum Command {
    /// Time an order unprotected, under a hand-written ledger and under idem
    Bench(bench::Options),
    /// Run workers through crashes, lost replies and failovers, and audit what is left
    Drill(drill::Options),
    #[command(hide = true)]
    DrillWorker,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Bench(options) => bench::run(options).await,
        Command::Drill(options) => drill::run(options).await,
        Command::DrillWorker => drill::work().await,
    }
}
