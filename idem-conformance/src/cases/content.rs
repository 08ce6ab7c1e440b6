//! Whatever commits replays exactly, and what could not be replayed never commits.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::prelude::*;

cases!(required content for Fixture {
    unit_null_and_empty_results_replay,
    a_result_with_nul_replays,
    numbers_replay_exactly,
    a_result_of_megabytes_replays,
    a_result_and_a_kept_payload_both_at_the_size_limit_are_stored,
    the_first_answer_equals_its_replay,
    a_result_with_nan_never_commits,
    a_result_that_does_not_decode_never_commits,
    a_result_that_would_change_never_commits,
    a_result_over_the_size_limit_never_commits,
    a_refused_payload_writes_nothing,
    an_unreadable_result_is_reported_and_not_run_again,
});

/// Asserts that each result is the first answer, and the replay after reopening.
#[track_caller]
fn assert_replayed<T>(shop: Shop<impl Fixture>, results: &[T]) -> impl Future<Output = ()>
where
    T: Serialize + DeserializeOwned + Clone + PartialEq,
{
    step(async move {
        let answer = async |shop: &Shop<_>, index: usize| {
            shop.order_then(&key(&index.to_string()), async |_, _| Ok(results[index].clone())).await
        };
        // Not `assert_eq!`, which would print megabytes.
        for (index, result) in results.iter().enumerate() {
            assert!(answer(&shop, index).await.first() == *result, "result {index} changed");
        }
        let shop = shop.reopen().await;
        for (index, result) in results.iter().enumerate() {
            assert!(answer(&shop, index).await.replay() == *result, "replay {index} changed");
        }
        shop.rows().await.are(&Vec::from_iter(1..=results.len() as i64), results.len());
    })
}

async fn unit_null_and_empty_results_replay(shop: Shop<impl Fixture>) {
    shop.order_then(&key("0"), async |_, _| Ok(())).await.first();
    shop.order_then(&key("0"), async |_, _| Ok(())).await.replay();
    let empty = [Value::Null, json!(""), json!([]), json!({}), json!(0), json!(false)];
    for (index, result) in empty.iter().enumerate() {
        let id = key(&format!("K{index}"));
        let answer = async || shop.order_then(&id, async |_, _| Ok(result.clone())).await;
        assert_eq!([&answer().await.first(), &answer().await.replay()], [result; 2]);
    }
    shop.rows().await.are(&[1, 2, 3, 4, 5, 6, 7], 7);
}

async fn a_result_with_nul_replays(shop: Shop<impl Fixture>) {
    assert_replayed(shop, &[json!("\0"), json!({ "a\0b": "c\0d \\u0000 '\"🦀\u{ffff}" })]).await;
}

async fn numbers_replay_exactly(shop: Shop<impl Fixture>) {
    let results = [(u128::MAX, i64::MIN, 0.1 + 0.2), ((1 << 53) + 1, i64::MAX, 5e-324)];
    assert_replayed::<(u128, i64, f64)>(shop, &results).await;
}

async fn a_result_of_megabytes_replays(shop: Shop<impl Fixture>) {
    // Counting makes every stretch different, so a repeated or swapped chunk shows.
    let text: String = (0..500_000).map(|n| format!("{n:07},")).collect();
    assert_replayed(shop, &[text]).await;
}

/// One statement may carry both, and a server may limit a statement's size.
async fn a_result_and_a_kept_payload_both_at_the_size_limit_are_stored(shop: Shop<impl Fixture>) {
    const DEFAULT_LIMIT: usize = 8 << 20;
    let (shop, id) = (shop.keeping(None), key("K1"));
    // JSON adds two quotes.
    let [payload, result] = ["p", "r"].map(|letter| letter.repeat(DEFAULT_LIMIT - 2));
    let handler = async |tx: &mut _| shop.write(tx).await.map(|_| result.clone());
    shop.ledger.execute(&id, &payload, handler).await.first();

    // Not `assert_eq!`, which would print megabytes.
    let replay = shop.ledger.execute(&id, &payload, handler).await.replay();
    assert!(replay == result, "the result changed");
    let kept = shop.lookup(&id).await.payload;
    assert!(kept == Some(format!("\"{payload}\"")), "the payload changed");
    shop.rows().await.are(&[1], 1);
}

async fn the_first_answer_equals_its_replay(shop: Shop<impl Fixture>) {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Lossy {
        number: i64,
        #[serde(skip)]
        unstored: bool,
    }
    let id = key("K1");
    let answer =
        async || shop.order_then(&id, async |_, number| Ok(Lossy { number, unstored: true })).await;
    let first = answer().await.first();
    assert_eq!(answer().await.replay(), first);
    shop.rows().await.are(&[first.number], 1);
}

async fn a_result_with_nan_never_commits(shop: Shop<impl Fixture>) {
    for number in [f64::NAN, f64::INFINITY] {
        shop.order_then(&key("K1"), async |_, _| Ok(Some(number))).await.is("unstorable");
    }
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn a_result_that_does_not_decode_never_commits(shop: Shop<impl Fixture>) {
    #[derive(Serialize, Deserialize)]
    struct Asymmetric {
        #[serde(rename(serialize = "id"))]
        number: i64,
    }
    shop.order_then(&key("K1"), async |_, number| Ok(Asymmetric { number })).await.is("unstorable");
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn a_result_that_would_change_never_commits(shop: Shop<impl Fixture>) {
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Charge {
        Paid { id: i64 },
        Declined { id: i64, reason: String },
    }
    let declined = |id| Charge::Declined { id, reason: "no funds".into() };
    shop.order_then(&key("K1"), async |_, id| Ok(declined(id))).await.is("unstorable");
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn a_result_over_the_size_limit_never_commits(shop: Shop<impl Fixture>) {
    let shop = shop.with(|ledger| ledger.with_size_limit(100));
    shop.order_then(&key("K1"), async |_, _| Ok("x".repeat(99))).await.is("too_large");
    shop.assert_nothing_happened(&key("K1")).await;
}

async fn a_refused_payload_writes_nothing(shop: Shop<impl Fixture>) {
    #[derive(Serialize)]
    struct Twice {
        quantity: u32,
        #[serde(flatten)]
        rest: Value,
    }
    let (shop, id) = (shop.with(|ledger| ledger.with_size_limit(1000)), key("K1"));
    let twice = Twice { quantity: 5, rest: json!({ "quantity": 6 }) };
    let deep = (0..200).fold(Value::Null, |inner, _| Value::Array(vec![inner]));

    shop.order_of(&id, &f64::NAN).await.is("invalid_payload");
    shop.order_of(&id, &twice).await.is("invalid_payload");
    shop.order_of(&id, &deep).await.is("invalid_payload");
    shop.order_of(&id, &"x".repeat(999)).await.is("too_large");
    assert_eq!(shop.writes(), 0);
    shop.assert_nothing_happened(&id).await;
}

async fn an_unreadable_result_is_reported_and_not_run_again(shop: Shop<impl Fixture>) {
    let number = shop.order(&key("K1")).await.first();
    shop.order_then(&key("K1"), async |_, _| Ok(String::new())).await.is("unreadable_result");
    assert_eq!(shop.order(&key("K1")).await.replay(), number);
    shop.rows().await.are(&[number], 1);
}
