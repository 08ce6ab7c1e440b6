//! `execute_in` and `execute_batch` report each request as `execute` does, but `execute_in` claims no commit.

use anyhow::{Result, bail};
use idem::postgres::PostgresStore;
use idem::store::BatchStore;
use idem::{Error, Ledger};

use crate::{Claimed, PAYLOAD, RESULT, capture, id, reported};

pub async fn joined_on(store: PostgresStore) -> Result<()> {
    let ledger = Ledger::new(store).with_payload_kept("create_order");
    let mut connection = ledger.store().pool().get().await?;
    let mut tx = connection.transaction().await?;
    let (joined, failing) = (id("joined"), id("joined failing"));
    capture::take();

    for (payload, outcome, claimed) in [
        (PAYLOAD, "joined", Claimed::Yes),
        (PAYLOAD, "replayed", Claimed::No),
        ("secret change", "mismatch", Claimed::No),
    ] {
        let _ = ledger
            .execute_in(&mut tx, &joined, payload, async |_| Ok::<_, Error>(RESULT.to_owned()))
            .await;
        reported("joined", outcome, claimed);
    }
    let failed = ledger.execute_in(&mut tx, &failing, PAYLOAD, async |_| -> Result<()> {
        bail!("secret failure")
    });
    failed.await.unwrap_err();
    reported("joined failing", "handler_error", Claimed::Yes);
    Ok(tx.commit().await?)
}

pub async fn batches_on(store: impl BatchStore) -> Result<()> {
    let ledger = Ledger::new(store).with_payload_kept("create_order");
    let order = async |requests: &[(_, &str)]| {
        ledger
            .execute_batch(requests, async |_, fresh| {
                anyhow::Ok(vec![RESULT.to_owned(); fresh.len()])
            })
            .await
    };
    capture::take();

    for (payload, outcome, claimed) in [
        (PAYLOAD, "created", Claimed::Yes),
        (PAYLOAD, "replayed", Claimed::No),
        ("secret change", "mismatch", Claimed::No),
    ] {
        order(&[(id("member"), payload)]).await?;
        reported("member", outcome, claimed);
    }
    let failing = [(id("failing member"), PAYLOAD)];
    ledger
        .execute_batch(&failing, async |_, _| -> Result<Vec<()>> { bail!("secret failure") })
        .await
        .unwrap_err();
    reported("failing member", "handler_error", Claimed::Yes);

    order(&["B1", "B2", "B1", "member"].map(|key| (id(key), PAYLOAD))).await?;
    let counted = capture::take().0.into_iter().filter_map(|(series, _)| {
        Some(series.strip_prefix("idem_requests_total operation=create_order outcome=")?.to_owned())
    });
    assert_eq!(Vec::from_iter(counted), ["created", "created", "replayed", "replayed"]);
    Ok(())
}
