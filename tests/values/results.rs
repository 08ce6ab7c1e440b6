//! A result, a step or a job's payload is stored only if it decodes to the same value.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet};
use std::fmt::Debug;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use idem::{Error, Job, State, Steps};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};
use serde_with::{DisplayFromStr, Seq, serde_as};

use crate::{Shop, answer, new_id, state};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Charge {
    Paid {
        id: u32,
    },
    Declined {
        id: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
    Refunded {
        id: u32,
    },
}

fn declined() -> Charge {
    Charge::Declined { id: 1, reason: Some("secret".into()) }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Either<A, B> {
    First(A),
    Second(B),
}

async fn refuses<T: Serialize + DeserializeOwned + Debug>(shop: &Shop, result: T, cause: &str) {
    let id = new_id();
    let error = answer(shop, &id, result).await.unwrap_err();
    let named = matches!(error, Error::Unstorable { reason, .. } if reason.contains(cause));
    assert!(named && !format!("{error:?}").contains("secret"), "{cause}: {error}");
    assert_eq!(state(shop, &id).await, State::NotRecorded);
}

async fn keeps<T: Serialize + DeserializeOwned + Debug + Clone + PartialEq>(
    shop: &Shop,
    result: T,
) {
    let id = new_id();
    for replayed in [false, true] {
        let outcome = answer(shop, &id, result.clone()).await.unwrap();
        assert_eq!((&outcome.value, outcome.replayed), (&result, replayed));
    }
}

#[tokio::test]
async fn a_result_that_would_come_back_as_another_variant_is_refused() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Paid(u32);
    #[derive(Debug, Serialize, Deserialize)]
    struct Refunded(u32);

    let shop = Shop::new().await;
    refuses(&shop, declined(), "untagged").await;
    refuses(&shop, Charge::Refunded { id: 1 }, "untagged").await;
    refuses(&shop, BTreeMap::from([(1, vec![declined()])]), "untagged").await;
    refuses(&shop, [Charge::Declined { id: 1, reason: None }], "untagged").await;
    refuses(&shop, [Either::<Paid, _>::Second(Refunded(1))], "untagged").await;
    refuses(&shop, [Either::<f64, _>::Second(5)], "untagged").await;
    refuses(&shop, [Either::<BTreeSet<u8>, _>::Second(vec![2, 1])], "untagged").await;
    keeps(&shop, [Charge::Paid { id: 1 }]).await;
    keeps(&shop, Either::<u8, _>::Second(String::from("5"))).await;
}

#[tokio::test]
async fn a_result_whose_field_would_change_is_refused() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Skipped {
        #[serde(skip_deserializing)]
        note: String,
    }
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(rename_all(serialize = "camelCase"))]
    struct Renamed {
        gift_note: Option<String>,
    }
    #[derive(Debug, Serialize, Deserialize)]
    struct Reversed(#[serde(deserialize_with = "reversed")] Vec<u8>);
    fn reversed<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        Ok(Vec::deserialize(from)?.into_iter().rev().collect())
    }

    let shop = Shop::new().await;
    refuses(&shop, Skipped { note: "secret".into() }, "skip_deserializing").await;
    refuses(&shop, Renamed { gift_note: Some("secret".into()) }, "rename").await;
    refuses(&shop, Reversed(vec![1, 2]), "order").await;
}

#[tokio::test]
async fn parts_that_would_change_places_are_refused() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Crossed {
        #[serde(rename(deserialize = "to"))]
        from: u8,
        #[serde(rename(deserialize = "from"))]
        to: u8,
    }
    #[derive(Debug, Serialize, Deserialize)]
    struct Regrouped(#[serde(deserialize_with = "regrouped")] Vec<Vec<u8>>);
    fn regrouped<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Vec<u8>>, D::Error> {
        Ok(vec![Vec::<Vec<u8>>::deserialize(from)?.concat(), Vec::new()])
    }

    let shop = Shop::new().await;
    refuses(&shop, Crossed { from: 1, to: 2 }, "rename").await;
    refuses(&shop, vec![Crossed { from: 1, to: 2 }, Crossed { from: 2, to: 1 }], "order").await;
    refuses(&shop, Regrouped(vec![vec![1], vec![2]]), "another value").await;
}

#[tokio::test]
async fn a_some_that_would_come_back_as_none_is_refused() {
    let shop = Shop::new().await;
    refuses(&shop, Some(()), "None").await;
    refuses(&shop, Some(None::<u8>), "None").await;
    refuses(&shop, vec![Some(json!(1)), Some(Value::Null)], "None").await;
    refuses(&shop, [Some(RawValue::from_string("null".into()).unwrap())], "None").await;
    keeps(&shop, (None::<()>, Some(Some(1)), None::<Option<u8>>)).await;
}

#[tokio::test]
async fn what_json_cannot_express_is_refused_by_name() {
    #[derive(Debug, Serialize, Deserialize)]
    struct Twice {
        secret: u8,
        #[serde(flatten)]
        rest: Value,
    }
    #[derive(Debug, Deserialize)]
    struct Endless(bool);
    impl Serialize for Endless {
        fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
            if self.0 { to.collect_seq([self]) } else { to.collect_seq(std::iter::repeat(0)) }
        }
    }

    let shop = Shop::new().await;
    refuses(&shop, [Some(f32::NAN)], "NaN").await;
    refuses(&shop, Twice { secret: 1, rest: json!({ "secret": 2 }) }, "duplicate").await;
    refuses(&shop, HashMap::from([((1, 2), 3)]), "map key").await;
    refuses(&shop, Endless(true), "levels").await;
    assert_eq!(answer(&shop, &new_id(), Endless(false)).await.unwrap_err().code(), "too_large");
}

#[tokio::test]
async fn floats_absent_fields_and_json_values_pass() {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind", rename_all = "camelCase")]
    enum Event {
        Noted {
            #[serde(default, skip_serializing_if = "Option::is_none")]
            #[serde(with = "serde_with::rust::double_option")]
            note: Option<Option<f32>>,
            #[serde(flatten)]
            rest: HashMap<String, Value>,
        },
    }

    let shop = Shop::new().await;
    keeps(&shop, (0.1f32, f32::MAX, -0.0, 0.1 + 0.2, 5e-324, 2.0, u128::MAX, 'é')).await;
    keeps(&shop, json!({ "a": [null, -0.0, 2.0, 2, -2, 0.1f32, u64::MAX], "": {} })).await;
    keeps(&shop, Cow::Borrowed("text")).await;
    keeps(&shop, (Ok::<_, ()>(()), std::net::Ipv4Addr::LOCALHOST, Cow::Borrowed(&[1, 2][..])))
        .await;
    for note in [None, Some(None), Some(Some(0.1))] {
        let rest = HashMap::from_iter((0..9).map(|n| (n.to_string(), json!(n))));
        keeps(&shop, Event::Noted { note, rest }).await;
    }
    let text = r#"{ "kg": 2.50 }"#;
    let raw = answer(&shop, &new_id(), RawValue::from_string(text.into()).unwrap()).await;
    assert_eq!(raw.unwrap().value.get(), text);
}

#[tokio::test]
async fn unordered_collections_pass_however_they_are_serialised() {
    type Fixed = HashSet<u32, BuildHasherDefault<DefaultHasher>>;
    #[serde_as]
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Adapted {
        #[serde_as(as = "HashSet<DisplayFromStr>")]
        texts: HashSet<u32>,
        #[serde_as(as = "Seq<(_, _)>")]
        pairs: HashMap<(u32, u32), HashSet<u32>>,
    }
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    #[serde(into = "(Vec<u32>,)", from = "(Vec<u32>,)")]
    struct Listed(HashSet<u32>);
    impl From<Listed> for (Vec<u32>,) {
        fn from(listed: Listed) -> Self {
            (Vec::from_iter(listed.0),)
        }
    }
    impl From<(Vec<u32>,)> for Listed {
        fn from((list,): (Vec<u32>,)) -> Self {
            Self(HashSet::from_iter(list))
        }
    }

    let shop = Shop::new().await;
    for size in [2, 2, 2, 2, 3, 50] {
        let set = || HashSet::from_iter(0..size);
        let mut roomy = Fixed::with_capacity_and_hasher(4096, Default::default());
        roomy.extend(0..size);
        let pairs = HashMap::from_iter((0..size).map(|n| ((n, n), set())));
        keeps(&shop, vec![Some(Adapted { texts: set(), pairs })]).await;
        keeps(&shop, (roomy, HashMap::<_, _>::from_iter((0..size).map(|n| (n, set()))))).await;
        keeps(&shop, Listed(set())).await;
        let heap = answer(&shop, &new_id(), BinaryHeap::from_iter(0..size)).await.unwrap();
        assert_eq!(heap.value.into_sorted_vec(), Vec::from_iter(0..size));
    }
}

#[tokio::test]
async fn a_field_that_is_sealed_with_a_new_nonce_each_time_passes() {
    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    #[serde(into = "(u32, u32)", from = "(u32, u32)")]
    struct Sealed(u32);
    impl From<Sealed> for (u32, u32) {
        fn from(plain: Sealed) -> Self {
            static NONCE: AtomicU32 = AtomicU32::new(0);
            let nonce = NONCE.fetch_add(1, SeqCst);
            (nonce, plain.0 ^ nonce)
        }
    }
    impl From<(u32, u32)> for Sealed {
        fn from((nonce, sealed): (u32, u32)) -> Self {
            Self(sealed ^ nonce)
        }
    }

    let shop = Shop::new().await;
    keeps(&shop, Sealed(7)).await;
    refuses(&shop, (Sealed(7), declined()), "untagged").await;
}

#[tokio::test]
async fn a_job_never_goes_on_with_a_changed_payload_step_or_result() {
    let shop = Shop::new().await;
    let echo = Job::new("create_order", async |_, charge: Charge| Ok(format!("{charge:?}")));
    let id = new_id();
    assert_eq!(
        shop.ledger.run_job(&echo, &id, &declined()).await.unwrap_err().code(),
        "unstorable"
    );
    let accepted = shop.ledger.accept_job(&echo, &id, &declined()).await;
    assert_eq!(accepted.unwrap_err().code(), "unstorable");
    assert_eq!(state(&shop, &id).await, State::NotRecorded);

    // As when 0.1.0 took it.
    shop.ledger.execute(&id, &declined(), async |_| Ok::<_, Error>(String::new())).await.unwrap();
    assert!(shop.ledger.run_job(&echo, &id, &declined()).await.unwrap().replayed);

    let job = Job::new("create_order", async |mut steps: Steps<_>, place: u8| match place {
        0 => steps.local("charge", async |_| Ok(declined())).await,
        1 => steps.remote("charge", async |_| Ok(declined())).await,
        _ => Ok(declined()),
    });
    for place in 0..3 {
        let id = new_id();
        let error = shop.ledger.run_job(&job, &id, &place).await.unwrap_err();
        assert_eq!(error.code(), "needs_reconciliation");
        let note = shop.ledger.lookup(&id).await.unwrap().job.unwrap().note.unwrap();
        assert!(note.contains("untagged"), "{note}");
    }
}
