//! Pages of rows, and the cursors that lead from one to the next.

use anyhow::Result;
use idem::{RequestId, store::stored_id};
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::json;

use crate::arguments::Paging;
use crate::output::{self, Output};

pub const CURSOR: &str = "--after takes the cursor that an earlier page of this command gave";

impl Paging {
    /// One more than a page, which tells whether another follows.
    pub fn rows(&self) -> usize {
        self.limit as usize + 1
    }

    /// `name` is the JSON member that has the rows.
    pub fn page<T>(
        &self,
        name: &'static str,
        mut rows: Vec<T>,
        cursor: fn(&T) -> String,
    ) -> Page<T> {
        let has_more = rows.len() >= self.rows();
        rows.truncate(self.limit as usize);
        Page { name, next: rows.last().filter(|_| has_more).map(cursor), rows }
    }
}

pub struct Page<T> {
    name: &'static str,
    rows: Vec<T>,
    next: Option<String>,
}

impl<T: Serialize> Page<T> {
    /// Prints it as JSON, or as a table that says how to get the next page.
    pub fn show<const N: usize>(
        &self,
        header: [&str; N],
        cells: impl Fn(&T) -> [String; N],
        output: &Output,
    ) -> Result<()> {
        let mut text = match self.rows.len() {
            0 => format!("No {}.", self.name.replace('_', "-")),
            _ => output::table(header, self.rows.iter().map(cells)),
        };
        if let Some(next) = &self.next {
            text += &format!("\nFor the next page, add --after {}", output::inert(next));
        }
        output.answer(self, &text)
    }
}

/// Not through `json!`, which would round the numbers of stored JSON.
impl<T: Serialize> Serialize for Page<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut members = to.serialize_map(Some(2))?;
        members.serialize_entry(self.name, &self.rows)?;
        members.serialize_entry("next", &self.next)?;
        members.end()
    }
}

/// Hexadecimal, so that it can be pasted into a shell whatever the key contains.
pub fn cursor(id: &RequestId) -> String {
    hex::encode(json!(id.parts()).to_string())
}

pub fn position(cursor: &str) -> Option<RequestId> {
    serde_json::from_slice(&hex::decode(cursor).ok()?).ok().map(stored_id)
}
