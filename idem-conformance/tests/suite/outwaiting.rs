//! The ledger outwaits a busy database to store a provider's answer.

use std::thread;
use std::time::{Duration, Instant};

use idem_conformance::cases::outwaiting::{TRY, run};

use crate::fixture::Memory;

/// The ledger's pauses are real time, so a stall can put them in another order. A case that failed
/// during one is run again, on a new store. It must pass whole, and any other failure stands.
fn despite_stalls(case: fn()) {
    for _ in 0..30 {
        let name = thread::current().name().unwrap_or("case").to_owned();
        let running = thread::Builder::new().name(name).spawn(case).unwrap();
        let (mut stalled, mut last) = (false, Instant::now());
        while !running.is_finished() {
            thread::sleep(Duration::from_millis(10));
            let before = std::mem::replace(&mut last, Instant::now());
            stalled |= last - before > Duration::from_millis(100);
        }
        if running.join().is_ok() {
            return;
        }
        assert!(stalled, "the case failed, and the machine had not stalled");
    }
    panic!("the case failed every time");
}

macro_rules! on_a_hurried_store {
    ($($case:ident),* $(,)?) => {$(
        #[test]
        fn $case() {
            despite_stalls(|| run::$case(|| Memory::giving_up_on_jobs_after(TRY)));
        }
    )*};
}

on_a_hurried_store! {
    an_answer_outwaits_a_busy_database_and_a_queueing_taker,
    an_answer_that_comes_after_the_lease_lapsed_is_kept,
    an_answer_is_stored_even_at_the_time_limit,
    an_answer_does_not_wait_for_ever,
}
