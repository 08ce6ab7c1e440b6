//! Pages of rows, and the cursors that lead from one to the next.

use idem::{RequestId, store::stored_id};
use serde_json::json;

use crate::output;

pub const CURSOR: &str = "--after takes the cursor that an earlier page of this command gave";

/// Cuts rows that were fetched with one extra down to a page, and gives the last if more follow.
pub fn cut<T>(rows: &mut Vec<T>, limit: usize) -> Option<&T> {
    let more = rows.len() > limit;
    rows.truncate(limit);
    rows.last().filter(|_| more)
}

/// A page as a table, and how to get the next.
pub fn text<const N: usize>(
    if_empty: &str,
    header: [&str; N],
    rows: impl ExactSizeIterator<Item = [impl AsRef<str>; N]>,
    next: Option<&str>,
) -> String {
    let table = if rows.len() == 0 { if_empty.into() } else { output::table(header, rows) };
    let more = next.map(|next| format!("For the next page, add --after {}", output::inert(next)));
    format!("{table}\n{}", more.unwrap_or_default())
}

/// Hexadecimal, so that it can be pasted into a shell whatever the key holds.
pub fn cursor(id: &RequestId) -> String {
    hex::encode(json!(id.parts()).to_string())
}

pub fn position(cursor: &str) -> Option<RequestId> {
    serde_json::from_slice(&hex::decode(cursor).ok()?).ok().map(stored_id)
}
