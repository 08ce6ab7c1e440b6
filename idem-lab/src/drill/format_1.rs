//! A ledger as format 1 left it: completed orders whose follow-ups have yet to go.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::books::Database;
use super::evidence::Told;
use super::messages::{Attempt, Backend, Kind, Order, Pick, Reply, Twist, account, key, now};

// Links to the frozen dumps, since a package can include nothing from outside its folder.
const SQLITE: &str = include_str!("../../sql/sqlite_1.sql");
const POSTGRES: &str = include_str!("../../sql/postgres_1.sql");

/// Requests below this number are the ledger's.
pub const ORDERS: i64 = 40;

/// Makes the ledger and its rows, and gives what their clients were told.
pub async fn fill(database: &Database) -> Result<Vec<Told>> {
    let sqlite = database.backend == Backend::Sqlite;
    let bytes = |bytes: &[u8]| {
        let hex = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
        if sqlite { format!("X'{hex}'") } else { format!("'\\x{hex}'") }
    };
    let time = if sqlite { (now() / 1000).to_string() } else { "idem_now()".into() };
    let (mut sql, mut told) =
        (format!("BEGIN; {}", if sqlite { SQLITE } else { POSTGRES }), Vec::new());
    for request in 0..ORDERS {
        let (order @ Order { quantity, follow_ups, .. }, mark) =
            (Order::new(request, Kind::Order), request);
        let account = account(request);
        let id = format!("'{account}', '', 'order', '{}'", key(request));
        // Scheme 1 is the hash of the payload's JSON, with its keys sorted.
        let sorted: BTreeMap<String, Value> = serde_json::from_value(json!(order))?;
        let fingerprint =
            bytes(&[&[1], &Sha256::digest(serde_json::to_vec(&sorted)?)[..]].concat());
        let result = json!({ "mark": mark, "quantity": quantity, "padding": "" });
        sql += &format!(
            "INSERT INTO entries VALUES ({request}, 'placed', {mark}, {quantity}, {follow_ups}, '', '{account}');
             INSERT INTO idem_requests (account, user_id, operation, key, state, created_at, fingerprint, result)
             VALUES ({id}, 'completed', {time}, {fingerprint}, {});",
            bytes(result.to_string().as_bytes())
        );
        for position in 0..follow_ups {
            let pick = Pick::of(order, mark, position);
            sql += &format!(
                "INSERT INTO idem_follow_ups (id, account, user_id, operation, key, topic, created_at, due_at, body)
                 VALUES ('01800000-0000-7000-800{position}-{request:012}', {id}, 'warehouse', {time}, {}, {});",
                if position == 0 { &time } else { "NULL" },
                bytes(&serde_json::to_vec(&pick)?)
            );
        }
        let attempt = Attempt { number: mark, order, twist: Twist::None };
        let reply = Reply::Answer { mark, quantity, refund: None, replayed: false };
        told.push(Told { attempt, reply, before: mark + 1 });
    }
    database.execute(&(sql + "COMMIT")).await.map(|()| told)
}
