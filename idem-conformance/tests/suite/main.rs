//! The suite, tested: a sound backend passes it, and each broken one fails a named case.

mod fixture;
mod flaws;
mod job_store;
mod memory;
mod outbox;
mod records;
mod reporting;

mod sound {
    idem_conformance::suite!(
        crate::fixture::Memory::create(None),
        groups: [
            savepoints, sweep, erase, listing, forget, jobs, job_retention, job_crashes,
            enqueue, enqueue_savepoints, outbox, relay, unsettled,
        ],
    );
}
