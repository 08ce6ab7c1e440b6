//! What a batch replays counts towards its limit, so that it cannot use up the process's memory.

use anyhow::Result;
use idem::store::{BatchStore, Claim, Deadlines, Instant};
use idem::{Error, Ledger};
use idem_test_shop::id;

use crate::driver::Driver;
use crate::shop::{DriverShop, LONG, PAYLOAD, code, with_ledger};

const MIB: usize = 1 << 20;

/// How many of its answers were replays.
async fn batch<S: BatchStore>(ledger: &Ledger<S>, keys: &[&str]) -> Result<usize, Error> {
    let requests = Vec::from_iter(keys.iter().map(|key| (id(key), PAYLOAD)));
    let answers = ledger.execute_batch(&requests, async |_, fresh| {
        Ok::<_, Error>(vec!["x".repeat(MIB); fresh.len()])
    });
    Ok(answers.await?.into_iter().filter(|answer| answer.as_ref().unwrap().replayed).count())
}

#[tokio::test]
async fn the_payloads_that_a_batch_finds_count_too() -> Result<()> {
    for driver in [Driver::Deadpool, Driver::Sqlite] {
        let (shop, id) = (DriverShop::open(driver).await?, id("K1"));
        with_ledger!(shop, ledger => {
            let keeping = ledger.clone().with_payload_kept(id.operation());
            keeping.execute(&id, &"x".repeat(9000), async |_| Ok::<_, Error>(())).await?;
            let deadline = Instant::now() + LONG;
            let mut claim = Claim::new(&id, None, Deadlines::new(deadline, deadline, LONG));
            claim.room = 9000;
            assert_eq!(code(ledger.store().claim_all(&[claim]).await.map(drop)), "too_large");
        });
    }
    Ok(())
}

#[tokio::test]
async fn a_batch_with_too_much_to_replay_is_refused_and_can_be_split() -> Result<()> {
    for driver in [Driver::Sqlx, Driver::Deadpool, Driver::Sqlite] {
        let shop = DriverShop::open(driver).await?;
        with_ledger!(shop, ledger => {
            let ledger = ledger.clone().with_size_limit(MIB + 2);
            assert_eq!(code(batch(&ledger, &["K1"; 10_000]).await), "too_large");
            assert_eq!(shop.count("idem_requests").await, 0);
            assert_eq!(batch(&ledger, &["K1", "K2"]).await?, 0);
            assert_eq!(code(batch(&ledger, &["K1"; 10_000]).await), "too_large");
            assert_eq!(batch(&ledger, &["K1"; 8]).await?, 8);

            // Distinct records have to be refused before they are all read.
            let (ids, deadline) = (["K1", "K2"].map(id), Instant::now() + LONG);
            let mut claims =
                ids.each_ref().map(|id| Claim::new(id, None, Deadlines::new(deadline, deadline, LONG)));
            claims.iter_mut().for_each(|claim| claim.room = 2 * MIB + 3);
            assert_eq!(code(ledger.store().claim_all(&claims).await.map(drop)), "too_large");
        });
        assert_eq!(shop.count("idem_requests").await, 2);
    }
    Ok(())
}
