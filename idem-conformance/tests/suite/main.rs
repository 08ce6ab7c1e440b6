//! The suite, tested: a sound backend passes it, and each broken one fails a named case.

#![allow(missing_debug_implementations, reason = "nothing here is published")]

mod base;
mod batch;
mod endings;
mod fixture;
mod flaws;
mod history;
mod job_store;
mod join;
mod late_writes;
mod memory;
mod outbox;
mod outwaiting;
mod records;
mod reporting;

mod sound {
    idem_conformance::suite!(
        crate::fixture::Memory::create(None),
        groups: [
            savepoints, sweep, erase, listing, forget, jobs, job_retention, job_crashes,
            enqueue, enqueue_savepoints, outbox, lines, relay, unsettled, history,
            joining, joining_forget, batches, batches_forget, joining_batches,
        ],
    );
}

mod default_claim {
    idem_conformance::suite!(crate::fixture::ManyWriters::create(None));
}

mod default_claim_on_a_single_writer {
    idem_conformance::suite!(crate::fixture::OneWriter::create(None));
}
