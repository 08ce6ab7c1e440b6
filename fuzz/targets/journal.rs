//! A job's stored journal. The input's first line is the journal, and each later one a checkpoint.

#![no_main]

#[allow(dead_code)]
#[path = "../../idem-core/src/model/journal.rs"]
mod journal;

use std::time::Duration;

// The journal's file finds these two through `super`.
use idem_core::{Error, store::milliseconds};
use journal::{Journal, Step};
use serde_json::{Value, json, to_vec};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut lines = input.split(|&byte| byte == b'\n');
    let stored = lines.next().unwrap_or_default();
    let mut checkpoints = Vec::from_iter(lines.map(<[u8]>::to_vec));
    let mut journal = match Journal::decode(stored, &checkpoints) {
        Ok(journal) => journal,
        Err(error) => return check_says_nothing(&error),
    };

    let encoded = to_vec(&journal).unwrap();
    let again = Journal::decode(&encoded, &checkpoints).unwrap();
    assert_eq!((to_vec(&again).unwrap(), work(&again)), (encoded.clone(), work(&journal)));
    if let Ok(stored) = serde_json::from_slice(stored) {
        check_kept(&stored, &serde_json::from_slice(&encoded).unwrap());
    }

    let finished = journal.finished_steps();
    if let Err(error) = journal.check_whole() {
        return check_says_nothing(&error);
    }

    // Moving steps to checkpoints loses none. A journal without a payload has its first checkpoint.
    let before = work(&journal);
    if !journal.payload.is_empty() || !checkpoints.is_empty() {
        let kept = journal.kept_payload().map(String::from);
        for (position, checkpoint) in journal.take_checkpoints(kept).unwrap() {
            checkpoints.resize(checkpoints.len().max(position as usize + 1), Vec::new());
            checkpoints[position as usize] = checkpoint;
        }
        journal = Journal::decode(&to_vec(&journal).unwrap(), &checkpoints).unwrap();
        journal.check_whole().unwrap();
        assert_eq!((work(&journal), journal.finished_steps()), (before, finished));
    }

    // What a worker or an operator does next works on any journal that was accepted.
    let fence = journal.fence;
    journal.step_back(Duration::from_secs(60));
    journal.decide("resume", "ana", "the provider is back", 1);
    journal.release();
    assert_ne!(journal.fence, fence, "the last owner could still write");
    let steps = journal.all_steps().count();
    journal.record(steps, Step::default());
    journal.drop_unsent();
    journal.close();
    let closed = Journal::decode(&to_vec(&journal).unwrap(), &[]).unwrap();
    assert_eq!((closed.all_steps().count(), closed.payload()), (steps, ""));
});

/// What a run goes on from.
fn work(journal: &Journal) -> Value {
    json!([journal.payload(), journal.kept_payload(), Vec::from_iter(journal.all_steps())])
}

/// Every member that is written again has the value that was stored.
fn check_kept(stored: &Value, written: &Value) {
    match (stored, written) {
        (Value::Object(stored), Value::Object(written)) => {
            let both = stored.iter().filter_map(|(name, value)| Some((value, written.get(name)?)));
            both.for_each(|(stored, written)| check_kept(stored, written));
        }
        (Value::Array(stored), Value::Array(written)) => {
            assert_eq!(stored.len(), written.len());
            stored.iter().zip(written).for_each(|(stored, written)| check_kept(stored, written));
        }
        // serde also reads a struct from an array of its fields.
        (Value::Array(_), Value::Object(_)) => {}
        _ => assert_eq!(stored, written),
    }
}

/// The error is the one that an empty journal gets, so it has nothing of this one's content.
fn check_says_nothing(error: &Error) {
    let plain = Journal::decode(b"", &[]).err().unwrap();
    assert!(matches!(error, Error::Schema { .. }));
    assert_eq!(format!("{error:#} {error:?}"), format!("{plain:#} {plain:?}"));
}
