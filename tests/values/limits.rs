//! What is accepted can be read back, under the ledger's own limit.

use idem::http::Reply;
use idem::{Error, State};
use serde_json::{Value, json};

use crate::{Shop, answer, new_id, state};

#[tokio::test]
async fn nothing_is_stored_that_is_too_deep_to_decode() {
    let nested = |levels| (0..levels).fold(json!(0), |inner, _| Value::Array(vec![inner]));
    let shop = Shop::new().await;
    let enqueue = async |id, levels| {
        shop.ledger.execute(id, &(), async |tx| tx.enqueue("pick", &nested(levels))).await
    };
    let (id, other) = (new_id(), new_id());
    for levels in [128, 129] {
        let result = answer(&shop, &id, nested(levels)).await;
        for error in [enqueue(&id, levels).await.unwrap_err(), result.unwrap_err()] {
            assert!(matches!(error, Error::Unstorable { reason, .. } if reason.contains("127")));
        }
    }
    assert_eq!(state(&shop, &id).await, State::NotRecorded);
    enqueue(&id, 127).await.unwrap();
    assert_eq!(answer(&shop, &other, nested(127)).await.unwrap().value, nested(127));
}

#[tokio::test]
async fn a_reply_is_checked_whole_and_stored_under_the_ledgers_limit() {
    let (mut shop, id, large) = (Shop::new().await, new_id(), "x".repeat(9 << 20));
    assert!(Reply::ok(&(&large, f64::NAN)).unwrap_err().to_string().contains("NaN"));

    let reply = Reply::ok(&large).unwrap();
    assert_eq!(answer(&shop, &id, reply.clone()).await.unwrap_err().code(), "too_large");
    shop.ledger = shop.ledger.with_size_limit(10 << 20);
    assert_eq!(answer(&shop, &id, reply.clone()).await.unwrap().value, reply);
}
