//! Losing a commit's reply.

use anyhow::{Result, bail};
use idem::testing::{deliver_due, lose_next_reply};
use idem::{Begin, Error, Ledger, Message, Relay, State};
use idem_test_shop::{AnyShop, id};

use crate::stores::{Store, code, order};

on_stores!(only_the_request_aimed_at_loses_its_reply_and_it_commits(shop));

async fn only_the_request_aimed_at_loses_its_reply_and_it_commits<S: Store>(
    ledger: Ledger<S>,
    shop: &AnyShop,
) -> Result<()> {
    lose_next_reply(&ledger.clone(), &id("K1"));
    ledger.execute(&id("other"), "", async |tx| tx.enqueue("mail", &())).await?;
    let relay = Relay::new(&ledger).topic("mail", async |_: Message<()>| Ok(()));
    assert_eq!(deliver_due(&relay).await?.done, 1);
    assert_eq!(code(order(&ledger, &id("K1"), "PUMP").await), "commit_unknown");
    assert!(order(&ledger, &id("K1"), "PUMP").await?.replayed);
    assert_eq!(shop.count("orders").await, 1);

    lose_next_reply(&ledger, &id("K2"));
    let Begin::First(mut attempt) = ledger.begin(&id("K2"), "PUMP").await? else {
        bail!("a new key was replayed");
    };
    let number = S::insert(&mut attempt).await?;
    assert!(matches!(attempt.commit(&number).await, Err(Error::CommitUnknown { .. })));
    assert!(order(&ledger, &id("K2"), "PUMP").await?.replayed);
    assert_eq!(shop.count("orders").await, 2);

    lose_next_reply(&ledger, &id("K4"));
    let batch = [(id("K5"), 5), (id("K4"), 4), (id("K3"), 3)];
    let lost = ledger.execute_batch(&batch, async |_, fresh| anyhow::Ok(vec![0; fresh.len()]));
    assert_eq!(code(lost.await), "commit_unknown");
    for (id, _) in &batch {
        assert_eq!(ledger.lookup(id).await?.state, State::Completed);
    }
    Ok(())
}
