//! The ledger outwaits a busy database to store a provider's answer.

use idem_conformance::cases::outwaiting::{TRY, run};

use crate::fixture::Memory;

macro_rules! on_a_hurried_store {
    ($($case:ident),* $(,)?) => {$(
        #[test]
        fn $case() {
            run::$case(|| Memory::giving_up_on_jobs_after(TRY));
        }
    )*};
}

on_a_hurried_store! {
    an_answer_outwaits_a_busy_database_and_a_queueing_taker,
    an_answer_that_comes_after_the_lease_lapsed_is_kept,
    an_answer_is_stored_even_at_the_time_limit,
    an_answer_does_not_wait_for_ever,
}
