//! The conformance suite on a real file, and the traps that are SQLite's own.

mod fixture;
mod traps;

mod conformance {
    idem_conformance::suite!(
        crate::fixture::Sqlite::create(),
        groups: [
            savepoints, sweep, erase, listing, forget, jobs, job_retention, job_crashes,
            enqueue, enqueue_savepoints, outbox, relay, unsettled,
        ],
    );
}
