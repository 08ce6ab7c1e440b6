//! What each answer makes of a request.

use std::time::{Duration, SystemTime};

use idem_core::store::{JobStore, RecordStore};
use idem_http::caller::{Received, Status, Supplier};

use crate::buyer::{Buyer, DAY, MINUTE, ORDER, caller};
use crate::supplier::{Act, LOST, NO_RETRY, REPLAYED, RETRY, Script, problem, reply};

crate::on_both_databases!(
    each_answer_gives_its_status_without_earlier_doubt,
    each_answer_gives_its_status_after_a_lost_reply,
    an_odd_reply_still_confirms,
    retry_after_is_waited_out_in_both_forms,
);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Ends {
    Confirmed,
    Rejected,
    /// Awaiting, and known not to have happened.
    Unsent,
    /// Awaiting, and perhaps happened.
    InDoubt,
    Held,
}
use Ends::*;

const LATER: &str = "retry-after: 1\r\n";

/// An answer, or a refused connection, and what follows without and with earlier doubt.
fn table() -> Vec<(Option<Act>, Ends, Ends)> {
    let half = |status| format!("HTTP/1.1 {status} X\r\ncontent-length: 9\r\n\r\n{{").into_bytes();
    let answers = [
        (reply(200, "", "{}"), Confirmed, Confirmed),
        (reply(201, REPLAYED, r#"{"code":"request_key_reused"}"#), Confirmed, Confirmed),
        (reply(204, "", ""), Confirmed, Confirmed),
        (reply(202, "", "{}"), InDoubt, InDoubt),
        (reply(202, REPLAYED, "{}"), InDoubt, InDoubt),
        (reply(402, REPLAYED, r#"{"code":"expired"}"#), Rejected, Rejected),
        (reply(409, REPLAYED, r#"{"code":"out_of_stock"}"#), Rejected, Rejected),
        (problem(422, "job_failed"), Rejected, Rejected),
        (reply(402, "idempotent-replayed: false\r\n", ""), Rejected, InDoubt),
        (problem(400, "key_invalid"), Rejected, InDoubt),
        (reply(403, "", "<html>"), Rejected, InDoubt),
        (reply(403, LATER, ""), Unsent, InDoubt),
        (reply(413, LATER, r#"{"code":"too_large"}"#), Unsent, InDoubt),
        (reply(403, &format!("{LATER}{REPLAYED}"), ""), Rejected, Rejected),
        (reply(403, &format!("{LATER}{NO_RETRY}"), ""), Rejected, Held),
        (reply(409, LATER, r#"{"code":"locked"}"#), InDoubt, InDoubt),
        (reply(408, LATER, ""), InDoubt, InDoubt),
        (reply(401, REPLAYED, ""), Rejected, Rejected),
        (reply(200, RETRY, ""), Confirmed, Confirmed),
        (reply(400, RETRY, ""), Unsent, InDoubt),
        (reply(409, RETRY, r#"{"code":"locked"}"#), InDoubt, InDoubt),
        (reply(500, &format!("{REPLAYED}{RETRY}"), ""), InDoubt, InDoubt),
        (reply(200, NO_RETRY, ""), Confirmed, Confirmed),
        (reply(402, &format!("{REPLAYED}{NO_RETRY}"), ""), Rejected, Rejected),
        (reply(400, NO_RETRY, ""), Rejected, Held),
        (reply(429, NO_RETRY, ""), Rejected, Held),
        (reply(409, NO_RETRY, ""), Held, Held),
        (reply(500, NO_RETRY, ""), Held, Held),
        (reply(500, "stripe-should-retry: perhaps\r\n", ""), InDoubt, InDoubt),
        (problem(409, "out_of_stock"), Rejected, InDoubt),
        (problem(413, "too_large"), Rejected, InDoubt),
        (problem(422, "invalid_order"), Rejected, InDoubt),
        (problem(409, "in_progress"), InDoubt, InDoubt),
        (problem(409, "job_interrupted"), InDoubt, InDoubt),
        (reply(409, "retry-after: 1\r\n", ""), InDoubt, InDoubt),
        (reply(409, "", r#"{"title":"Still running"}"#), InDoubt, InDoubt),
        (reply(408, "", ""), InDoubt, InDoubt),
        (reply(499, "", ""), InDoubt, InDoubt),
        (problem(503, "commit_rejected"), InDoubt, InDoubt),
        (reply(425, "", ""), Unsent, InDoubt),
        (reply(429, "", ""), Unsent, InDoubt),
        (problem(503, "store_busy"), InDoubt, InDoubt),
        (problem(503, "store_failure"), InDoubt, InDoubt),
        (problem(503, "held_too_long"), InDoubt, InDoubt),
        (problem(500, "commit_rejected"), Unsent, InDoubt),
        (problem(503, "commit_unknown"), InDoubt, InDoubt),
        (reply(503, "", "<html>"), InDoubt, InDoubt),
        (reply(500, "", ""), InDoubt, InDoubt),
        (reply(504, "", ""), InDoubt, InDoubt),
        (problem(410, "expired"), Held, Held),
        (problem(410, "voided"), Held, Held),
        (problem(422, "request_key_reused"), Held, Held),
        (problem(409, "needs_reconciliation"), Held, Held),
        (problem(500, "unreadable_result"), Held, Held),
        (problem(500, "transaction_ended"), Held, Held),
        (reply(500, REPLAYED, ""), Held, Held),
        (reply(429, REPLAYED, ""), Held, Held),
        (reply(303, "location: /orders/1\r\n", ""), Held, Held),
        (reply(307, "location: /elsewhere\r\n", ""), Held, Held),
        (LOST, InDoubt, InDoubt),
        (Act::Write(b"not HTTP\r\n\r\n".into()), InDoubt, InDoubt),
        (Act::Write(half(201)), InDoubt, InDoubt),
        (Act::Write(half(422)), InDoubt, InDoubt),
        (Act::Stall(Vec::new()), InDoubt, InDoubt),
        (Act::Stall(half(201)), InDoubt, InDoubt),
    ];
    let answers = answers.into_iter().map(|(act, clear, doubted)| (Some(act), clear, doubted));
    answers.chain([(None, Unsent, InDoubt)]).collect()
}

async fn each_answer_gives_its_status_without_earlier_doubt(
    buyer: Buyer<impl RecordStore + JobStore>,
) {
    for (row, (act, expected, _)) in table().into_iter().enumerate() {
        check(&buyer, row, false, act, expected).await;
    }
}

async fn each_answer_gives_its_status_after_a_lost_reply(
    buyer: Buyer<impl RecordStore + JobStore>,
) {
    for (row, (act, _, expected)) in table().into_iter().enumerate() {
        check(&buyer, row, true, act, expected).await;
    }
}

async fn check(
    buyer: &Buyer<impl RecordStore + JobStore>,
    row: usize,
    doubted: bool,
    act: Option<Act>,
    expected: Ends,
) {
    let other = caller(&buyer.ledger, buyer.supplier());
    let mut requests = usize::from(doubted) + usize::from(act.is_some());
    let mut tries = 0;
    let (id, status, mut seen) = loop {
        tries += 1;
        let id = buyer.id(&format!("PO-{row}-{tries}"));
        if doubted {
            assert_eq!(buyer.attempt(&other, &id, LOST).await, Status::AwaitingConfirmation);
        }
        // On a busy machine the timeout can pass before the request arrives. The row then starts
        // again, and the late request goes to a supplier that nobody asks.
        let (script, stalls) = (Script::start().await, matches!(act, Some(Act::Stall(_))));
        let supplier = match &act {
            None => Supplier::new(&script.closed_url, DAY),
            Some(_) if stalls => {
                Supplier::new(&script.url, DAY).with_timeout(Duration::from_secs(1))
            }
            Some(_) => Supplier::new(&script.url, DAY),
        };
        act.iter().for_each(|act| script.then(act.clone()));
        let status = buyer.restart(supplier).await.send(&id, &ORDER).await.unwrap();
        let (earlier, seen) = (buyer.script.seen(), script.seen());
        if !(stalls && seen.is_empty()) {
            break (id, status, [earlier, seen].concat());
        }
        assert!(tries < 20, "row {row}: the request never arrived");
    };
    let ends = match &status {
        Status::Confirmed(_) => Confirmed,
        Status::Rejected(reply) => reply.as_ref().map(|_| Rejected).unwrap(),
        Status::NeedsReconciliation => Held,
        _ if buyer.job(&id).await.key_in_doubt.is_some() => InDoubt,
        _ => Unsent,
    };
    assert_eq!(ends, expected, "row {row}");
    assert_eq!(other.status(&id).await.unwrap().as_ref(), Some(&status), "row {row}");

    buyer.pass(MINUTE).await;
    if let Unsent | InDoubt = ends {
        let refused = buyer.attempt(&other, &id, problem(403, "forbidden")).await;
        assert_eq!(matches!(refused, Status::Rejected(_)), ends == Unsent, "row {row}");
        requests += 1;
    } else {
        assert_eq!(other.send(&id, &ORDER).await.unwrap(), status, "row {row}");
    }
    seen.extend(buyer.script.seen());
    assert_eq!(seen.len(), requests, "row {row}");
    for request in &seen {
        assert_eq!((request.key(), &*request.body), (seen[0].key(), r#"["FILTER-5",5]"#));
        assert_eq!(request.header("content-type"), Some("application/json"));
    }
}

async fn an_odd_reply_still_confirms(buyer: Buyer<impl RecordStore + JobStore>) {
    let confirm = async |reference, size_limit, act| -> Received {
        let caller = caller(&buyer.ledger.clone().with_size_limit(size_limit), buyer.supplier());
        match buyer.attempt(&caller, &buyer.id(reference), act).await {
            Status::Confirmed(reply) if reply.status == 201 => reply,
            other => panic!("{reference}: {other:?}"),
        }
    };
    let got = confirm("plain", 8 << 20, reply(201, "location: /orders/1\r\n", "é\0\u{fffd}")).await;
    assert_eq!(got.location.as_deref(), Some("/orders/1"));
    assert_eq!((&*got.body, got.incomplete), ("é\0\u{fffd}", false));

    let got = confirm("latin", 8 << 20, reply(201, "", b"caf\xe9")).await;
    assert_eq!((&*got.body, got.incomplete), ("caf\u{fffd}", true));

    let endless = format!("HTTP/1.1 201 X\r\n\r\n{}", "€".repeat(400_000));
    let got = confirm("endless", 8 << 20, Act::Stall(endless.into())).await;
    assert_eq!((got.body.len(), got.incomplete), ((1 << 20) - 1, true));

    let location = format!("location: /{}\r\n", "x".repeat(2000));
    let got = confirm("small ledger", 1024, reply(201, &location, [0; 1000])).await;
    assert_eq!((got.location, got.body.len(), got.incomplete), (None, 128, true));
}

async fn retry_after_is_waited_out_in_both_forms(buyer: Buyer<impl RecordStore + JobStore>) {
    let caller = caller(&buyer.ledger, buyer.supplier());
    let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + MINUTE * 60);
    let forms = [
        ("120", 120..=120),
        ("300.0", 300..=300),
        ("99999999999999999999.5", 86_400..=86_400),
        ("NaN", 0..=1),
        ("Sun, 06 Nov 1994 08:54:37 GMT\r\ndate: Sun, 06 Nov 1994 08:49:37 GMT", 300..=300),
        (&in_an_hour, 3000..=3600),
        ("18446744073709551615", 86_400..=86_400),
        ("Sun, 06 Nov 1994 08:54:37 GMT", 0..=1),
        ("-5", 0..=1),
    ];
    for (row, (form, seconds)) in forms.into_iter().enumerate() {
        let id = buyer.id(&format!("PO-{row}"));
        buyer.script.then(reply(429, &format!("retry-after: {form}\r\n"), ""));
        caller.send(&id, &ORDER).await.unwrap();
        let pause = buyer.due_in(&id).await;
        assert!(seconds.contains(&pause.as_secs()), "{form}: {pause:?}");

        buyer.pass(pause - Duration::from_millis(1)).await;
        assert_eq!(caller.send(&id, &ORDER).await.unwrap(), Status::AwaitingConfirmation);
        assert_eq!(buyer.script.seen().len(), 1);
        buyer.pass(Duration::from_millis(1)).await;
        assert_eq!(buyer.attempt(&caller, &id, reply(201, "", "")).await.to_string(), "confirmed");
        assert_eq!(buyer.script.seen().len(), 1);
    }
}
