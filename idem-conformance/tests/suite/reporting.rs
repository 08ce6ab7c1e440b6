//! What a backend lacks is reported, and never passes.

use std::process::Command;

use idem_conformance::cases::Mode;
use idem_conformance::{Fixture, Result, async_trait, cases};
use idem_core::Tx;

use crate::base::Base;
use crate::fixture::ManyWriters;
use crate::flaws::{Flaw, assert_fails};

type Store = Base<false>;

/// A fixture with only the required methods, for a store with only the base trait.
struct Bare(ManyWriters);

async fn bare() -> Result<Bare> {
    ManyWriters::create(None).await.map(Bare)
}

#[async_trait]
impl Fixture for Bare {
    type Store = Store;

    async fn open(&self) -> Result<Store> {
        self.0.open().await
    }

    async fn insert_order(&self, tx: &mut Tx<Store>, number: i64) -> Result {
        self.0.insert_order(tx, number).await
    }

    async fn delete_order(&self, tx: &mut Tx<Store>, number: i64) -> Result {
        self.0.delete_order(tx, number).await
    }

    async fn orders(&self) -> Result<Vec<i64>> {
        self.0.orders().await
    }

    async fn records(&self) -> Result<i64> {
        self.0.records().await
    }
}

// This also proves that every case names the capability that it uses.
idem_conformance::suite!(
    bare(),
    unsupported: [
        Clock | Crash = "this fixture is bare on purpose",
        FailedReceipt | RejectedCommit | FailedStatement | EndedTransaction = "it has no faults",
        AbortedTransaction | LostReply = "nor these",
    ],
);

#[test]
fn a_capability_that_is_missing_and_not_declared_fails() {
    let clock = || cases::duplicate::run::the_answer_replays_years_later(Mode::execute(), bare);
    assert_fails(clock, "list Clock as unsupported");
    let crash = || cases::durability::run::an_answered_order_survives_a_crash(bare);
    assert_fails(crash, "list Crash as unsupported");
    let fault =
        || cases::escapes::run::a_handler_that_commits_makes_no_second_order(Mode::execute(), bare);
    assert_fails(fault, "list HandlerCommit as unsupported");
}

#[test]
fn what_is_declared_or_left_out_is_ignored_with_its_reason_and_fails_if_forced() {
    let run = |arguments: &[&str]| {
        let output = Command::new(std::env::current_exe().unwrap()).args(arguments).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    for (test, reason) in [
        ("reporting::duplicate::the_answer_replays_years_later::begin", "this fixture is bare"),
        ("reporting::durability::an_answered_order_survives", "this fixture is bare"),
        (
            "reporting::savepoints::an_error_undoes_only_its_own_savepoint::begin",
            "the backend does not",
        ),
        ("reporting::rollback::an_error_leaves_nothing::execute_in", "the backend does not"),
    ] {
        assert!(run(&[test]).contains(&format!("ignored, {reason}")), "{test}");
        assert!(run(&[test, "--ignored"]).contains("0 passed; 1 failed"), "{test}");
    }
    // The store in memory shares no commits.
    let ignored = run(&["sound::", "--skip", "::sharing::", "--ignored", "--list"]);
    assert!(ignored.starts_with("0 tests"), "{ignored}");
}

#[test]
fn a_failure_in_a_helper_names_the_line_of_the_case() {
    let source = include_str!("../../src/cases/rollback.rs");
    let mut lines = (1..).zip(source.lines());
    lines.find(|(_, line)| line.starts_with("async fn a_panic_leaves_nothing"));
    let (step, _) = lines.find(|(_, line)| line.contains("assert_nothing_happened")).unwrap();

    let flawed = || ManyWriters::create(Some(Flaw::NoRollbackOnDrop));
    let case = move || cases::rollback::run::a_panic_leaves_nothing(Mode::execute(), flawed);
    assert_fails(case, &format!("rollback.rs:{step}:"));
}
