//! The commands. The doc comments here are the reference that `--help` prints.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Parser, Subcommand, ValueEnum};

use crate::arguments::{
    Actions, Actor, Console, Decision, Erase, FollowUps, Forget, Jobs, List, Lookup, Overrule,
    Request, Resolve, Resume, Search, Within,
};

/// Look up, settle and tidy the requests in an idem ledger
///
/// The answer goes to standard output. Errors and progress go to standard error.
///
/// Control characters and bidirectional marks in stored text are printed as `\uXXXX`.
///
/// If a key spells an option, put `--` before it.
///
/// The exit status is 0 for an answer, 1 for a failure or a missing --yes, and 2 for wrong usage.
#[derive(Parser)]
#[command(name = "idem", version)]
pub struct Invocation {
    /// A SQLite file, or a postgres:// URL
    ///
    /// Prefer the variable, since other users of a machine can see a command's arguments.
    ///
    /// The default sslmode checks no certificate. Across a network, use sslmode=verify-full.
    ///
    /// Percent-encode a password's `@`, `&`, `?` and `%`, or put the password in PGPASSWORD.
    #[arg(long, global = true, value_name = "PATH|URL", display_order = 100)]
    #[arg(env = "DATABASE_URL", hide_env_values = true)]
    pub database: Option<OsString>,
    /// Print one JSON object, for scripts
    ///
    /// It is on one line. What is absent is null, and times are RFC 3339, in UTC. Results and
    /// payloads are the stored JSON itself, with every digit.
    ///
    /// Each command's --help names its members. The library's rustdoc describes each type.
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    #[command(flatten)]
    Ledger(LedgerCommand),
    /// Create the ledger's tables, or upgrade them
    ///
    /// No other command makes tables or a SQLite file.
    ///
    /// Messages never quote a URL, or a missing path with `:`, `@` or `=` in it. To use such a
    /// path, create the empty file first.
    ///
    /// JSON: `up_to_date`.
    Migrate {
        /// Create the SQLite file too, if it is missing
        #[arg(long)]
        create: bool,
        /// On PostgreSQL, give the first schema of the search path a ledger of its own
        #[arg(long)]
        separate: bool,
    },
    /// On Citus, put the ledger beside a table that is distributed by tenant
    ///
    /// JSON: `distributed` and `moved`.
    Distribute {
        /// The table, such as orders or sales.orders
        #[arg(long, value_name = "TABLE")]
        with: String,
    },
    /// Print the SQL that creates the ledger's tables
    ///
    /// JSON: `sql`.
    Schema {
        /// By default that of --database, which is not opened
        dialect: Option<Dialect>,
        /// Print the upgrade from this format instead
        #[arg(long, value_name = "FORMAT")]
        from: Option<i64>,
    },
    /// Print the fingerprint of a JSON payload
    ///
    /// Give it what the application's type serialises to, which may not be the body that the client
    /// sent.
    ///
    /// The file is UTF-8, or UTF-16 with a byte-order mark, of up to 64 MiB. Integers of up to 64
    /// bits are read exactly, and other numbers as doubles.
    ///
    /// JSON: `fingerprint`, and with --canonical also `canonical`.
    Fingerprint {
        /// Print the canonical JSON that is hashed
        #[arg(long)]
        canonical: bool,
        /// A JSON file, or - for standard input
        file: PathBuf,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

/// The commands that need an existing ledger.
#[derive(Subcommand)]
pub enum LedgerCommand {
    /// Show what became of a request
    ///
    /// It says what to do next, and whether the request's follow-ups have been delivered. For a job
    /// it shows the payload, each step with its time and result, and why the job stopped.
    ///
    /// The exit status is 0 whatever the state. Without --operation, it is 1 if several requests or
    /// none have the key.
    ///
    /// JSON: a `Lookup`.
    Lookup(Lookup),
    /// Find an account's requests by their reference
    ///
    /// It includes the account's users. A reference outlives its request's result.
    ///
    /// JSON: `requests`, each a `Summary`, and `next`.
    Search(Search),
    /// List an account's requests
    ///
    /// It includes the account's users.
    ///
    /// SAME PAYLOAD AS marks requests of one user and operation that had equal payloads. A page is
    /// compared with itself and with the account's next 100 requests. An expired request has no
    /// payload left to compare.
    ///
    /// JSON: `requests`, each a `Summary`, and `next`.
    List(List),
    /// Count requests by operation and state, and unsettled follow-ups by topic
    ///
    /// JSON: `counts` and `total`. Without --account, `backlog` has a `Backlog` for each topic.
    Stats(Within),
    /// Refuse a key for good unless its request has happened, and show what stands. Only a voided
    /// key is a success
    ///
    /// Against an attempt that is on its way, exactly one of the two wins. Order afresh only if
    /// this says `voided`. Any other state means that the request got there first, and the exit
    /// status is 1. After an error, run it again.
    ///
    /// A typo would void an id that nobody uses. So it refuses a key that the account has under
    /// another user or operation. Add --force only if that is a different order. The check cannot
    /// see a request that is still on its way, so copy the id from the logs if you can.
    ///
    /// JSON: a `Lookup`.
    Void {
        #[command(flatten)]
        request: Request,
        /// Go ahead although the account has this key under another user or operation
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        actor: Actor,
        /// Not needed, since nothing is destroyed. It is accepted so that it is not taken for a key
        #[arg(long = "yes", hide = true)]
        _yes: bool,
    },
    /// List the pending and dead follow-ups, oldest first, or show one in any state
    ///
    /// Given an id, it shows how often that one was sent, when it was settled, its last error and
    /// who retried it. No command prints a body.
    ///
    /// JSON: `follow_ups`, each a `FollowUp`, and `next`. Given an id, that `FollowUp`.
    FollowUps(FollowUps),
    /// Make a follow-up due now, with all its attempts again, or all the dead and failing ones that
    /// pass a filter
    ///
    /// With a filter it never hurries a delay or a delivery that is under way. It covers every
    /// account unless you add --account. It can be interrupted and run again.
    ///
    /// JSON: `retried`, which is the message id or the count.
    Retry(Overrule),
    /// Drop a follow-up with its body, so that the next in its line can go, or all that pass a filter
    ///
    /// It cannot call back a delivery that is under way. With a filter it covers every account
    /// unless you add --account. It can be interrupted and run again.
    ///
    /// JSON: `skipped`, which is the message id or the count.
    Skip(Overrule),
    /// List the running and held jobs and the held requests, or the failed jobs
    ///
    /// If the time of a job's lease is long past, no worker has its operation or its version.
    ///
    /// JSON: `jobs`, each a `Lookup` with its payload, and `next`.
    Jobs(Jobs),
    /// Record what you found out about a held job or request
    ///
    /// A worker then runs the job, unless you failed it. If the result that you gave does not fit
    /// its step, the job is held again.
    ///
    /// JSON: a `Lookup`.
    Resolve(Resolve),
    /// Stop a job before its next step, and show it. With a call in doubt it is held, which is no
    /// success
    ///
    /// The exit status is 1 unless the job ends as failed.
    ///
    /// JSON: a `Lookup`.
    Cancel {
        #[command(flatten)]
        request: Request,
        #[command(flatten)]
        decision: Decision,
        /// Not needed. It is accepted so that it is not taken for a key
        #[arg(long = "yes", hide = true)]
        _yes: bool,
    },
    /// Resume the jobs that are held because they ran out of attempts
    ///
    /// It covers every account unless you add --account. It can be interrupted and run again.
    ///
    /// JSON: `resumed`, which is the count.
    Resume(Resume),
    /// List who has changed what, and why, newest first
    ///
    /// It lists each void, retry, skip, resolution, cancellation, resume, erasure and forget. The
    /// --by and --why of those commands are each one line of up to 255 bytes. An action outlives an
    /// erasure.
    ///
    /// With --account it leaves out actions that covered every account. A bulk action with no count
    /// is still running or was interrupted.
    ///
    /// JSON: `actions` and `next`. Each action has `at`, `by`, `why`, `action`, `target` and
    /// `count`.
    Actions(Actions),
    /// Serve the web console, and print its URL. Whoever has that URL acts under your login name
    ///
    /// The URL has a random token, which works until you stop the command. The token moves to a
    /// cookie, and a browser also sends that cookie to the address's other ports.
    ///
    /// The console answers only to its IP address, never to a host name. It has no TLS, so use an
    /// SSH tunnel from another machine.
    ///
    /// JSON: `url`.
    Console(Console),
    /// Drop the results that have expired, leaving tombstones
    ///
    /// JSON: `swept`, which is the count.
    Sweep,
    /// Drop the results of a request, a user or an account now; their keys stay refused
    ///
    /// It leaves unfinished jobs, so end them and erase again. The exit status is 0 whatever it had
    /// to leave. It says how many of the dropped follow-ups a relay had leased, and may still
    /// deliver.
    ///
    /// JSON: `erased`, `unfinished_jobs`, `unsettled_follow_ups`, `dropped_follow_ups` and
    /// `leased_follow_ups`.
    Erase(Erase),
    /// Delete old tombstones of UUIDv7 keys; those keys stay refused
    ///
    /// JSON: `refused`, `reusable`, `kept` and `dry_run`.
    Forget(Forget),
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Dialect {
    Sqlite,
    #[value(alias = "postgresql")]
    Postgres,
}
