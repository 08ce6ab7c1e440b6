//! The conformance suite at each isolation level, and the traps that are PostgreSQL's own.

mod fixture;
mod traps;

macro_rules! at_each_level {
    ($($module:ident: $level:literal),*) => {$(
        mod $module {
            idem_conformance::suite!(
                crate::fixture::Postgres::create($level),
                groups: [savepoints, sweep, erase, listing, forget, jobs, job_crashes, enqueue, outbox, relay, unsettled],
            );
        }
    )*};
}

at_each_level! {
    read_committed: "read committed",
    repeatable_read: "repeatable read",
    serializable: "serializable"
}
