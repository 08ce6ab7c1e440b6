//! The conformance suite on a real file, and the traps that are SQLite's own.

mod fixture;
mod traps;

macro_rules! suite_with {
    ($($group:ident),*) => {
        mod conformance {
            idem_conformance::suite!(
                crate::fixture::Sqlite::create(),
                groups: [
                    savepoints, sweep, erase, listing, forget, jobs, job_retention, job_crashes,
                    enqueue, enqueue_savepoints, outbox, lines, relay, unsettled, batches, batches_forget,
                    sharing, $($group),*
                ],
            );
        }
    };
}

#[cfg(feature = "sqlx")]
suite_with!(joining, joining_forget, joining_batches);
#[cfg(not(feature = "sqlx"))]
suite_with!();
