//! Measurements of idem, on databases that they start and remove by themselves.

mod scale;

use clap::Parser;

/// Measurements of idem, on throwaway databases
#[derive(Parser)]
enum Command {
    /// Compare lookups, lists and retention at two sizes of ledger
    Scale(scale::Options),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Scale(options) => scale::run(options).await,
    }
}
