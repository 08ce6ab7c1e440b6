//! Previews and answers that must not promise more than is so, and actions that must not widen.

use idem::testing;
use idem::{Message, Relay, RequestId, Resolution, Schedule, Scope, State};
use idem_test_shop::id_of;
use serde_json::json;

use crate::actions::{R1, R2};
use crate::desk::{Desk, MINUTE, Store};

crate::on_both!(a_retry_takes_no_lease_and_hurries_no_delay);

async fn a_retry_takes_no_lease_and_hurries_no_delay(desk: Desk<impl Store>) {
    let retry = |id: &str| format!("?page=act&do=retry&id={id}");
    let [failing, _] = desk.messages("A7", "K1").await;
    let stale = desk.site.open(&retry(&failing)).await.form();
    desk.pass(60 * MINUTE).await;
    let (taken, mut deliveries) = tokio::sync::mpsc::unbounded_channel();
    let relay = Relay::new(&desk.ledger).topic("warehouse", move |message: Message<u32>| {
        _ = taken.send(message.request.key().to_owned());
        std::future::pending()
    });
    let meanwhile = async {
        while deliveries.recv().await.unwrap() != "K1" {}
        desk.site.send(&stale).await.says(409, &["is with a relay"]);
        desk.site.open(&retry(&failing)).await.says(200, &["Nothing, since a relay has it"]);
    };
    tokio::select! {
        _ = testing::deliver_due(&relay) => panic!("the delivery ended"),
        () = meanwhile => {}
    }
    assert!(desk.ledger.follow_up(&failing).await.unwrap().unwrap().leased);

    let reminder = id_of("A7", "remind", "K1");
    let later = desk.ledger.execute(&reminder, &1, async |tx| {
        tx.enqueue_with("mail", &1, Schedule::after(60 * MINUTE))
    });
    later.await.unwrap();
    let only = id_of("A7", "remind", "K2");
    let later = desk
        .ledger
        .execute(&only, &1, async |tx| tx.enqueue_with("tips", &1, Schedule::after(MINUTE)));
    later.await.unwrap();
    desk.site.open("?").await.says(200, &["tips 1 delayed"]);
    let delayed = desk.ledger.lookup(&reminder).await.unwrap().follow_ups.remove(0).id;
    desk.site.open(&retry(&delayed)).await.says(200, &["Nothing, since it is not stuck"]);
    assert!(!desk.ledger.retry_stuck_follow_up(&delayed).await.unwrap());
    assert!(desk.record().await.is_empty());
}

#[tokio::test]
async fn a_cancellation_that_came_too_late_says_so() {
    let desk = Desk::on_sqlite().await;
    let (held, paid) = (desk.lookup("A7", "refund", "R1").await, "\"re_81\"".into());
    desk.ledger.resolve(&held, Resolution::Happened(paid), "night shift", "paid").await.unwrap();
    let preview = desk.preview(R1, "Cancel the job").await;
    let form = preview.says(200, &["If it has none left it completes"]).form();
    desk.site.send(&form).await.says(200, &["The cancellation is recorded"]);
    desk.work().await;
    desk.site.send(&form).await.says(409, &["Too late: it completed", "It happened"]);
}

#[tokio::test]
async fn a_void_names_its_operation_and_user_and_warns_of_strange_ones() {
    let desk = Desk::on_sqlite().await;
    for (parts, words, warns) in [
        ("operation=create_order", "operation create_order and no user", false),
        ("operation=create_ordr", "operation create_ordr and no user", true),
        ("operation=create_order&user=u1", "and the user u1", true),
    ] {
        let page = desk.site.open(&format!("?page=act&do=void&account=A7&key=K9&{parts}")).await;
        assert_eq!(page.says(200, &[words]).text().contains("Check the operation"), warns);
    }
}

#[tokio::test]
async fn a_failure_does_not_hide_doubt() {
    let desk = Desk::on_sqlite().await;
    let form = desk.preview(R1, "Fail it").await.form();
    for _ in 0..2 {
        desk.site.send(&form).await.says(200, &["last step may have happened", "Find out"]);
    }
    assert!(!desk.lookup("B2", "refund", "R3").await.meaning().contains("may have"));

    desk.shop
        .sql("UPDATE idem_requests SET state = 'failed', result = NULL WHERE key = 'K2'")
        .await;
    let plain = desk.lookup("A7", "create_order", "K2").await;
    assert!(plain.meaning().contains("may still stand") && plain.advice().contains("own tables"));
}

#[tokio::test]
async fn a_failure_that_is_announced_is_not_undone_twice() {
    let desk = Desk::on_sqlite().await;
    let (job, payload) =
        (Desk::job().with_failure_topic("refund_failed"), json!({ "provider": "down" }));
    desk.ledger.run_job(&job, &id_of("A7", "refund", "R4"), &payload).await.unwrap_err();
    let page = R1.replace("R1", "R4");
    desk.preview(&page, "Cancel the job").await.says(200, &["the topic refund_failed"]);
    desk.preview(R2, "Fail it").await.says(200, &["Undo that yourself"]);
    let form = desk.preview(&page, "Fail it").await.says(200, &["the topic refund_failed"]).form();
    desk.site.send(&form).await.says(200, &["see what your service undoes"]);
}

#[tokio::test]
async fn a_lost_parameter_widens_no_action_and_the_record_has_the_whole_filter() {
    let desk = Desk::on_sqlite().await;
    for action in [
        "skip_all",
        "skip_all&topic=",
        "skip_all&state=stuck",
        "skip_all&account=A7&topic=",
        "skip_all&account=A7&user=u1",
        "retry_all&account=A7&user=u1",
        "resume_all&account=",
        "erase_account&account=A7&user=",
    ] {
        assert_eq!(desk.site.open(&format!("?page=act&do={action}")).await.status, 400, "{action}");
    }
    let form = desk.site.open("?page=act&do=skip_all&topic=warehouse&state=dead").await.form();
    desk.site.send(&form).await.says(200, &["Skipped 1 follow-up"]);
    desk.site.open("?page=actions").await.says(200, &["topic warehouse", "state dead"]);
}

#[tokio::test]
async fn an_interrupted_bulk_action_offers_a_new_form() {
    let desk = Desk::on_sqlite().await;
    let form = desk.site.open("?page=act&do=erase_account&account=A7").await.form();
    desk.shop.sql(
        "CREATE TRIGGER cut BEFORE UPDATE ON idem_requests BEGIN SELECT raise(ABORT, 'cut'); END",
    ).await;
    assert_eq!(desk.site.send(&form).await.status, 500);
    desk.shop.sql("DROP TRIGGER cut").await;
    let again = desk.site.send(&form).await;
    assert!(again.says(200, &["Not finished"]).html.contains("notice warn"));
    let fresh = desk.site.click(&again, "Open a new form").await.form();
    desk.site.send(&fresh).await.says(200, &["Erased 2 requests"]);
}

#[tokio::test]
async fn a_decision_that_committed_says_so_even_if_the_request_cannot_be_read() {
    let desk = Desk::on_sqlite().await;
    desk.shop
        .sql(
            "CREATE TRIGGER spoil AFTER UPDATE ON idem_requests WHEN new.state = 'failed' BEGIN
             UPDATE idem_requests SET journal = substr(journal, 1, 1) WHERE key = new.key;
         END",
        )
        .await;
    for (link, button) in [(R1, "Fail it"), (R2, "Cancel the job")] {
        let form = desk.preview(link, button).await.form();
        desk.site.send(&form).await.says(200, &["is recorded", "could not be read"]);
    }
}

#[tokio::test]
async fn two_users_with_one_payload_are_no_double_purchase() {
    let desk = Desk::on_sqlite().await;
    for (user, key) in [("u1", "K1"), ("u2", "K2"), ("u2", "K3")] {
        let id = RequestId::new(Scope::user("C3", user), "create_order", key).unwrap();
        desk.ledger.execute(&id, &1, async |_| anyhow::Ok(1)).await.unwrap();
    }
    let listed = desk.ledger.list(&Scope::account("C3"), None, None, 9).await.unwrap();
    let marked = Vec::from_iter(listed.iter().map(|it| it.same_payload_as.is_some()));
    assert_eq!(marked, [false, true, true]);
}

#[tokio::test]
async fn erasing_the_errors_of_a_tombstone_is_recorded() {
    let desk = Desk::on_sqlite().await;
    desk.pass(60 * MINUTE).await;
    desk.deliver(true).await;
    desk.shop
        .sql(
            "UPDATE idem_requests SET state = 'expired', expires_at = created_at,
             fingerprint = NULL, result = NULL, payload = NULL WHERE key = 'K1'",
        )
        .await;
    let preview =
        desk.site.open("?page=act&do=erase&account=A7&operation=create_order&key=K1").await;
    preview.says(200, &["may still have errors", "Erase for good"]);
    let (operator, order) =
        (desk.ledger.acting_as("on call", "ticket 12"), id_of("A7", "create_order", "K1"));
    for _ in 0..2 {
        operator.erase(&order).await.unwrap();
    }
    let found = desk.ledger.lookup(&order).await.unwrap();
    assert_eq!((found.state, &found.follow_ups[0].error), (State::Expired, &None));
    assert_eq!(desk.record().await, ["erase 0"]);
}

#[tokio::test]
async fn an_erasure_counts_the_follow_ups_that_came_meanwhile() {
    let desk = Desk::on_sqlite().await;
    // The account gains two just after its own are dropped.
    desk.shop.sql(
        "CREATE TRIGGER arrive AFTER UPDATE ON idem_requests BEGIN
             UPDATE idem_follow_ups SET account = 'A7', key = 'K1', operation = 'other' WHERE account = 'B2';
         END",
    ).await;
    let form = desk.site.open("?page=act&do=erase_account&account=A7").await.form();
    let done = desk.site.send(&form.with("including_unsettled", "yes")).await;
    done.says(200, &["were dropped: 4", "will still go out: 2"]);
}
