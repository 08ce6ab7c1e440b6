//! The `idem` command: a thin layer over the library, for support staff and scripts.

mod actions;
mod age;
mod arguments;
mod commands;
mod connect;
mod console;
mod fingerprint;
mod follow_ups;
mod jobs;
mod listing;
mod lookup;
mod output;
mod paging;
mod payload;
mod retention;
mod secrets;
mod set_up;
mod since;
mod void;
mod words;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use idem::Ledger;
use idem::store::HistoryStore;

use commands::{Command, Invocation, LedgerCommand};
use connect::Database;
use output::Output;

fn main() -> ExitCode {
    let invocation = match Invocation::try_parse() {
        Ok(invocation) => invocation,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            output::usage_error(&error);
            return ExitCode::from(2);
        }
    };
    match start(invocation) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::error(&error);
            ExitCode::FAILURE
        }
    }
}

fn start(invocation: Invocation) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(run(invocation));
    // Dropping the runtime would wait for a name look-up that has already timed out.
    runtime.shutdown_background();
    result
}

async fn run(Invocation { database, json, command }: Invocation) -> Result<()> {
    let database = Database::new(database);
    let output = &Output::new(json);
    match command {
        Command::Ledger(command) => match database? {
            Database::Sqlite(path) => on(connect::sqlite(&path).await?, command, output).await,
            Database::Postgres(url) => on(connect::postgres(&url).await?, command, output).await,
        },
        Command::Migrate { create, separate } => {
            set_up::migrate(database?, create, separate, output).await
        }
        Command::Distribute { with } => set_up::distribute(database?, &with, output).await,
        Command::Schema { dialect, from } => set_up::schema(dialect, from, database, output),
        Command::Fingerprint { canonical, file } => fingerprint::run(&file, canonical, output),
        Command::Completions { shell } => set_up::completions(shell, output),
    }
}

async fn on(store: impl HistoryStore, command: LedgerCommand, output: &Output) -> Result<()> {
    let ledger = &Ledger::new(store).with_progress(output.progress());
    match command {
        LedgerCommand::Lookup(arguments) => lookup::run(ledger, arguments, output).await,
        LedgerCommand::Void { request, force, actor, .. } => {
            void::run(&actor.on(ledger), &request.id()?, force, output).await
        }
        LedgerCommand::Search(arguments) => listing::search(ledger, arguments, output).await,
        LedgerCommand::List(arguments) => listing::list(ledger, arguments, output).await,
        LedgerCommand::Stats(arguments) => listing::stats(ledger, arguments, output).await,
        LedgerCommand::FollowUps(arguments) => follow_ups::list(ledger, arguments, output).await,
        LedgerCommand::Retry(arguments) => follow_ups::retry(ledger, arguments, output).await,
        LedgerCommand::Skip(arguments) => follow_ups::skip(ledger, arguments, output).await,
        LedgerCommand::Jobs(arguments) => jobs::list(ledger, arguments, output).await,
        LedgerCommand::Resolve(arguments) => jobs::resolve(ledger, arguments, output).await,
        LedgerCommand::Cancel { request, decision, .. } => {
            jobs::cancel(ledger, &request.id()?, decision, output).await
        }
        LedgerCommand::Resume(arguments) => jobs::resume(ledger, arguments, output).await,
        LedgerCommand::Actions(arguments) => actions::list(ledger, arguments, output).await,
        LedgerCommand::Console(arguments) => console::serve(ledger, arguments, output).await,
        LedgerCommand::Sweep => retention::sweep(ledger, output).await,
        LedgerCommand::Erase(arguments) => retention::erase(ledger, arguments, output).await,
        LedgerCommand::Forget(arguments) => retention::forget(ledger, arguments, output).await,
    }
}
