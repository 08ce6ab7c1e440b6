//! What each row of a dump must still do. New work is numbered 99, and stored work 17.

use anyhow::Result;
use idem::Delivery::{Dead, Delivered, Pending, Skipped};
use idem::store::{JobStore, OutboxStore, RecordStore, time};
use idem::{Error, Ledger, Lookup, Message, Relay, Resolution, Scope, State, Worker};
use idem_test_shop::until_lookup;

use crate::shop::{DAY, FORGOTTEN, Provider, WRITTEN_AT, checkout, id, order, post};

pub async fn every_state<S: RecordStore + JobStore + OutboxStore>(
    store: S,
    format: i64,
) -> Result<()> {
    let ledger = Ledger::new(store);
    requests(&ledger).await?;
    follow_ups(&ledger).await?;
    jobs(&ledger).await?;
    if format >= 2 {
        crate::format_2::replay(&ledger).await?;
    }

    assert_eq!(ledger.sweep().await?, 1);
    let counts = ledger.stats(Some(&Scope::account("A7"))).await?;
    let counts = counts.iter().map(|((operation, state), n)| format!("{operation} {state} {n}"));
    let expected = [
        "checkout completed 5",
        "checkout failed 1",
        "create_order completed 2",
        "create_order expired 2",
        "create_order voided 1",
        "post_order completed 1",
        "ship completed 2",
    ];
    assert_eq!(Vec::from_iter(counts), expected);
    Ok(())
}

async fn requests<S: RecordStore + JobStore>(ledger: &Ledger<S>) -> Result<()> {
    let retry = async |key, quantity| {
        let id = id("create_order", key);
        ledger.execute(&id, &order(quantity), async |_| Ok::<_, Error>((99_u64, 99.0))).await
    };
    for key in ["completed", "for ever"] {
        let outcome = retry(key, 5).await?;
        assert_eq!((outcome.value, outcome.replayed), ((u64::MAX, 0.1), true));
        assert!(matches!(retry(key, 6).await, Err(Error::PayloadMismatch { .. })));
    }
    for key in ["lapsed", "erased"] {
        let Err(Error::Expired { reference, .. }) = retry(key, 5).await else { panic!("{key}") };
        assert_eq!(reference, Some(format!("order/{key}")));
    }
    assert!(matches!(retry(FORGOTTEN, 5).await, Err(Error::Expired { created_at: None, .. })));
    assert!(matches!(retry("voided", 5).await, Err(Error::Voided { .. })));

    let found = ledger.search(&Scope::account("A7"), "order/completed", None, 9).await?;
    let kept = ledger.lookup(&found[0].id).await?;
    assert_eq!(kept.payload.unwrap(), r#"{"quantity":5,"sku":"Ölfilter \"5\""}"#);
    assert_eq!(kept.created_at, Some(time(WRITTEN_AT)));
    assert_eq!(kept.expires_at, Some(time(WRITTEN_AT) + 30 * DAY));

    let reply = post(ledger, 99).await?;
    assert_eq!((reply.status().as_u16(), reply.body().as_str()), (201, "[17]"));
    assert_eq!(reply.headers()["location"], "/orders/17");
    assert_eq!(reply.headers()["idempotent-replayed"], "true");
    Ok(())
}

async fn follow_ups<S: RecordStore + JobStore + OutboxStore>(ledger: &Ledger<S>) -> Result<()> {
    let stuck = ledger.lookup(&id("ship", "stuck")).await?.follow_ups;
    let due = ledger.lookup(&id("ship", "due")).await?.follow_ups;
    assert_eq!(
        Vec::from_iter(stuck.iter().map(|it| it.state)),
        [Skipped, Delivered, Dead, Pending]
    );
    assert_eq!(stuck[2].error.as_deref(), Some("no such shelf"));

    let deliver = async |key| {
        let (sender, received) = std::sync::mpsc::channel();
        let settled = |it: &Lookup| it.follow_ups.iter().all(|it| it.state.is_settled());
        Relay::new(ledger)
            .topic("warehouse", move |message: Message<String>| {
                std::future::ready(sender.send((message.id, message.body)).map_err(Into::into))
            })
            .run(until_lookup(ledger, &id("ship", key), settled))
            .await;
        Vec::from_iter(received.try_iter())
    };
    assert_eq!(deliver("due").await, [(due[0].id.clone(), "due".into())]);
    assert!(ledger.retry_follow_up(&stuck[2].id).await?);
    let rest = [(stuck[2].id.clone(), "dead".into()), (stuck[3].id.clone(), "behind".into())];
    assert_eq!(deliver("stuck").await, rest);
    Ok(())
}

async fn jobs<S: RecordStore + JobStore>(ledger: &Ledger<S>) -> Result<()> {
    let (job, mut calls) = checkout(99, Provider::Charges);
    let retry = async |key| ledger.run_job(&job, &id("checkout", key), &order(5)).await;
    let lookup = async |key| ledger.lookup(&id("checkout", key)).await;

    assert_eq!(retry("completed").await?.value, "5 as 17, paid by ch_17");
    let failed = retry("failed").await;
    assert!(matches!(failed, Err(Error::JobFailed { reason, .. }) if reason == "declined"));
    assert!(matches!(retry("held").await, Err(Error::NeedsReconciliation { .. })));

    let verdict = lookup("resolved").await?.job.unwrap().resolutions.remove(0);
    assert_eq!((&*verdict.action, &*verdict.by), ("happened", "on call"));
    assert_eq!((verdict.step.as_deref(), verdict.at), (Some("charge"), time(WRITTEN_AT)));
    assert_eq!(retry("resolved").await?.value, "5 as 17, paid by ch_81");
    assert!(calls.is_empty());

    for (key, in_doubt) in [("crashed", true), ("held", false)] {
        let before = lookup(key).await?;
        if before.state == State::Held {
            ledger.resolve(&before, Resolution::DidNotHappen, "on call", "no such charge").await?;
        }
        assert_eq!(retry(key).await?.value, "5 as 17, paid by ch_99");
        let call = calls.try_recv()?;
        assert_eq!((Some(call.key), call.in_doubt), (before.job.unwrap().key_in_doubt, in_doubt));
    }

    let accepted = id("checkout", "accepted");
    let completed = until_lookup(ledger, &accepted, |it| it.state == State::Completed);
    Worker::new(ledger).job(&job).run(completed).await;
    assert_eq!(retry("accepted").await?.value, "5 as 99, paid by ch_99");
    assert_eq!(calls.len(), 1);
    Ok(())
}
