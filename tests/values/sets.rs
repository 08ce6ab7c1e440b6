//! The order in which a set happens to iterate is no part of a payload.

use std::collections::{BTreeSet, BinaryHeap, HashMap, HashSet, VecDeque};

use idem::{Error, Job, RequestId, canonical_json};
use serde::{Serialize, Serializer, ser::SerializeSeq};
use serde_with::{DisplayFromStr, Seq, serde_as};

use crate::{Shop, new_id};

const REUSED: &str = "request_key_reused";

fn set(items: impl IntoIterator<Item = u32>) -> HashSet<u32> {
    HashSet::from_iter(items)
}

/// Runs a request with this payload. Gives `"first"`, `"replay"` or the error's code.
async fn send(shop: &Shop, id: &RequestId, payload: &impl Serialize) -> &'static str {
    match shop.ledger.execute(id, payload, async |_| Ok::<_, Error>(())).await {
        Ok(outcome) if outcome.replayed => "replay",
        Ok(_) => "first",
        Err(error) => error.code(),
    }
}

/// idem recognises sets by their types' names, which a new compiler could change.
#[test]
fn sets_are_sorted_and_lists_are_not() {
    #[serde_as]
    #[derive(Serialize)]
    struct Adapted(
        #[serde_as(as = "HashSet<DisplayFromStr>")] HashSet<u32>,
        #[serde_as(as = "Seq<(_, _)>")] HashMap<u32, u32>,
    );
    /// Serialises element by element, as the crate of that name does.
    struct DashSet;
    impl Serialize for DashSet {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let mut elements = serializer.serialize_seq(None)?;
            [[2, 1], [1, 2]].iter().try_for_each(|it| elements.serialize_element(&it[..]))?;
            elements.end()
        }
    }
    fn form(payload: impl Serialize) -> String {
        canonical_json(&payload).unwrap()
    }

    let sorted = "[1,10,2,3,4,5,6,7,8,9]";
    assert_eq!(form(set(1..=10)), sorted);
    assert_eq!(form(Box::new(set(1..=10))), sorted);
    assert_eq!(form(BinaryHeap::from_iter(1..=10)), sorted);
    assert_eq!(form((set([]), set([1]), DashSet)), "[[],[1],[[1,2],[2,1]]]");
    assert_eq!(
        form(Adapted(set(1..6), HashMap::from_iter((1..6).map(|n| (n, 0))))),
        r#"[["1","2","3","4","5"],[[1,0],[2,0],[3,0],[4,0],[5,0]]]"#
    );
    assert_eq!(form(vec![set([4, 3]), set([2, 1])]), "[[3,4],[1,2]]");
    assert_eq!(form(&[set([2]), set([1])][..]), "[[2],[1]]");
    assert_eq!(form(HashSet::from([vec![2, 1], vec![1, 3]])), "[[1,3],[2,1]]");
    assert_eq!(form(HashMap::from([("a", (2, 1))])), r#"{"a":[2,1]}"#);
    assert_eq!(form((BTreeSet::from([9, 10]), VecDeque::from([2, 1]))), "[[9,10],[2,1]]");
}

#[tokio::test]
async fn a_payload_with_sets_always_replays() {
    let (shop, id) = (Shop::new().await, new_id());
    let payload = |last| vec![HashMap::from([("a", Some(set(0..3))), ("b", Some(set(0..last)))])];
    assert_eq!(send(&shop, &id, &payload(40)).await, "first");
    for _ in 0..20 {
        assert_eq!(send(&shop, &id, &payload(40)).await, "replay");
    }
    assert_eq!(send(&shop, &id, &payload(41)).await, REUSED);

    let (job, id) =
        (Job::new("create_order", async |_, set: HashSet<u32>| Ok(set.len())), new_id());
    assert!(!shop.ledger.accept_job(&job, &id, &set(0..40)).await.unwrap().replayed);
    assert!(shop.ledger.accept_job(&job, &id, &set(0..40)).await.unwrap().replayed);
    for replayed in [false, true] {
        let outcome = shop.ledger.run_job(&job, &id, &set(0..40)).await.unwrap();
        assert_eq!((outcome.value, outcome.replayed), (40, replayed));
    }
}

/// 0.1.0 hashed a set as a list, in the order that it iterated.
#[tokio::test]
async fn a_set_that_was_stored_unsorted_still_matches() {
    let (shop, id, large) = (Shop::new().await, new_id(), set(0..40));
    assert_eq!(send(&shop, &id, &Vec::from_iter(&large)).await, "first");
    assert_eq!(send(&shop, &id, &large).await, "replay");

    let id = new_id();
    assert_eq!(send(&shop, &id, &([3, 1, 4, 2], [7, 5, 6], [2, 1])).await, "first");
    for _ in 0..20 {
        assert_eq!(send(&shop, &id, &(set(1..5), set(5..8), vec![2, 1])).await, "replay");
    }
    assert_eq!(send(&shop, &id, &(set(1..5), set(5..8), vec![1, 2])).await, REUSED);
    assert_eq!(send(&shop, &id, &(set(2..6), set([1, 6, 7]), vec![2, 1])).await, REUSED);
}

#[tokio::test]
async fn a_mismatch_says_that_the_first_request_stands() {
    let error = || Error::PayloadMismatch { id: new_id() };
    for text in [error().to_string(), idem::http::Problem::from(error()).to_string()] {
        assert!(text.contains("first request stands"), "{text}");
    }
}
