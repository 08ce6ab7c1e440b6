//! The suite accepts each safe way to meet a handler that ends its transaction.

use idem_conformance::cases::escapes::run;
use idem_conformance::cases::{Mode, concurrency};

use crate::fixture::{Autocommitting, Memory};

#[test]
fn a_store_may_refuse_the_statement_and_commit_the_request() {
    let refusing = Memory::refusing_endings;
    run::a_handler_that_commits_makes_no_second_order(Mode::execute(), refusing);
    run::a_handler_that_rolls_back_makes_no_second_order(Mode::execute(), refusing);
    run::an_ended_transaction_cannot_overwrite_a_later_receipt(refusing);
}

#[test]
fn a_store_may_let_writes_escape_and_have_the_key_held() {
    let autocommitting = || Autocommitting::create(None);
    for mode in [Mode::execute, Mode::begin, Mode::execute_batch, Mode::job_step] {
        run::a_handler_that_commits_makes_no_second_order(mode(), autocommitting);
        run::a_handler_that_rolls_back_makes_no_second_order(mode(), autocommitting);
        run::a_handler_that_outlives_an_abort_makes_no_second_order(mode(), autocommitting);
    }
    run::the_handlers_error_survives_an_abort(Mode::execute(), autocommitting);
    run::an_ended_transaction_cannot_overwrite_a_later_receipt(autocommitting);
    concurrency::run::a_frozen_attempt_loses_its_key_at_the_hold_limit(
        Mode::execute(),
        autocommitting,
    );
}
