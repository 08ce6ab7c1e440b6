//! What an unlucky buyer sends, what they are told, and the rows stored after each attempt.

use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{fmt::Display, path::Path, pin::pin};

use anyhow::{Context, Result, bail, ensure};
use futures_util::FutureExt;
use idem::sqlite::SqliteStore;
use idem::sqlite::rusqlite::{Connection, Params};
use idem::{Error, Ledger, Outcome, RequestId};

use crate::{Order, Refusal, create_order, insert_order, open, place, request_id, warehouse};

const THIS_REQUEST: &str = "account = ?1 AND operation = 'create_order' AND key = ?2";

pub async fn tell(path: &Path) -> Result<()> {
    let ledger = &open(path).await?;
    let db = ledger.store().transaction().await?;
    let (a7, a8) = (&fresh_account(&db, "A7")?, &fresh_account(&db, "A8")?);
    db.commit().await?;
    let story = Story { ledger, accounts: [a7, a8] };
    let order = &Order::parse("FILTER-5", "5")?;
    let po_1001 = &Order { purchase_order: Some("PO-1001".into()), ..order.clone() };
    line("attempt", "answer", ["orders", "receipts", "follow-ups", "picks"])?;

    scene("The reply is lost, and the same key recovers it")?;
    let k1 = &request_id(a7, "K1")?;
    let _lost = create_order(ledger, k1, po_1001).await?;
    story.row(k1, "5 of FILTER-5, PO-1001", "(never arrives)").await?;
    story.send(k1, "again", po_1001).await?;

    scene("An accepted order reaches the warehouse when a relay delivers it")?;
    story.look_up(k1, "looked up").await?;
    story.run_relay(k1).await?;

    scene("A key never answers for another payload")?;
    story.send(k1, "quantity 6", &Order { quantity: 6, ..po_1001.clone() }).await?;

    scene("A new key, or another account's, is a new order")?;
    let k2 = &request_id(a7, "K2")?;
    story.send(k2, "the same goods", order).await?;
    story.send(&request_id(a8, "K1")?, "the same goods", order).await?;

    scene("Two attempts at once, on separate connections")?;
    let (k3, other_server) = (&request_id(a7, "K3")?, open(path).await?);
    let mut second = pin!(create_order(&other_server, k3, order));
    let first = ledger.execute(k3, order, async |tx| {
        // Starts the second attempt while this one holds the key.
        ensure!(second.as_mut().now_or_never().is_none(), "the second attempt did not wait");
        place(tx, a7, order)
    });
    let (first, second) = (first.await?, second.await);
    story.row(k3, "holding the key", &answer(Ok(first))?).await?;
    story.row(k3, "waiting for it", &answer(second)?).await?;

    scene("A failure after the order insert leaves nothing, and tells no one")?;
    let k4 = &request_id(a7, "K4")?;
    let failing = ledger.execute(k4, order, async |tx| {
        place(tx, a7, order)?;
        bail!(Refusal("failed after the insert"))
    });
    story.row(k4, "failing", &answer(failing.await)?).await?;
    story.send(k4, "again", order).await?;

    scene("An invalid order never reaches the ledger")?;
    let k5 = &request_id(a7, "K5")?;
    for (sku, quantity) in [("", "5"), ("FILTER-5", "0"), ("FILTER-5", "-5"), ("FILTER-5", "2.5")] {
        let buy = async { create_order(ledger, k5, &Order::parse(sku, quantity)?).await };
        story.row(k5, &format!("{quantity} of {sku:?}"), &answer(buy.await)?).await?;
    }

    scene("A delayed retry does not bring a cancelled order back")?;
    let made: i64 = ledger.lookup(k1).await?.value()?.context("K1 has no result")?;
    story.write("UPDATE example_orders SET state = 'cancelled' WHERE id = ?1", [made]).await?;
    story.row(k1, &format!("order {made} cancelled"), "-").await?;
    // A replay is the answer as it was given. The order's present state is another read.
    let replay = answer(create_order(ledger, k1, po_1001).await)?;
    let read = "SELECT state FROM example_orders WHERE id = ?1";
    let state: String =
        ledger.store().transaction().await?.query_one(read, [made], |row| row.get(0))?;
    story.row(k1, "delayed", &format!("{replay}, now {state}")).await?;

    scene("Past the window the key is refused, and points to its order")?;
    let wait_a_month =
        format!("UPDATE idem_requests SET expires_at = created_at WHERE {THIS_REQUEST}");
    story.write(&wait_a_month, [a7, "K1"]).await?;
    story.send(k1, "a month later", po_1001).await?;

    scene("A unique business reference holds even if the key is deleted by hand")?;
    story.delete_by_hand(k1).await?;
    story.send(k1, "again", po_1001).await?;

    scene("BROKEN ON PURPOSE: no ledger, a unique key inserted after the order commits")?;
    let k6 = &request_id(a7, "K6")?;
    for (how, fails) in [("failing", true), ("again", false)] {
        let answer = match broken_create_order(ledger.store(), k6, order, fails).await {
            Ok(order_id) => format!("created order {order_id}"),
            Err(error) => answer(Err(error))?,
        };
        story.row(k6, how, &answer).await?;
    }

    scene("BROKEN ON PURPOSE: with no such reference, a deleted key orders again")?;
    story.delete_by_hand(k2).await?;
    story.send(k2, "again", order).await?;
    story.run_relay(k2).await
}

/// Broken on purpose, so do not copy it: the order and its key commit separately.
async fn broken_create_order(
    store: &SqliteStore,
    id: &RequestId,
    order: &Order,
    fails: bool,
) -> Result<i64> {
    let (db, key) = (store.transaction().await?, [id.account(), id.key()]);
    db.execute_batch(
        "CREATE TABLE IF NOT EXISTS example_broken_keys
        (account TEXT, key TEXT, PRIMARY KEY (account, key))",
    )?;
    let seen = "SELECT 1 FROM example_broken_keys WHERE account = ?1 AND key = ?2";
    ensure!(!db.prepare(seen)?.exists(key)?, Refusal("already ordered"));
    let order_id = insert_order(&db, id.account(), order)?;
    db.commit().await?;

    ensure!(!fails, Refusal("failed after the insert"));
    let db = store.transaction().await?;
    db.execute("INSERT INTO example_broken_keys VALUES (?1, ?2)", key)?;
    db.commit().await?;
    Ok(order_id)
}

/// What the buyer is told. Any other error, such as a failing database, ends the run.
fn answer(result: Result<Outcome<i64>>) -> Result<String> {
    Ok(match result {
        Ok(outcome) if outcome.replayed => format!("replayed order {}", outcome.value),
        Ok(outcome) => format!("created order {}", outcome.value),
        Err(error) if error.is::<Refusal>() => format!("error: {error}"),
        Err(error) => match error.downcast_ref() {
            Some(reused @ Error::PayloadMismatch { .. }) => {
                format!("PayloadMismatch ({})", reused.code())
            }
            Some(Error::Expired { reference: Some(order), .. }) => format!("Expired, see {order}"),
            _ => return Err(error),
        },
    })
}

struct Story<'a> {
    ledger: &'a Ledger<SqliteStore>,
    accounts: [&'a str; 2],
}

impl Story<'_> {
    async fn send(&self, id: &RequestId, how: &str, order: &Order) -> Result<()> {
        self.row(id, how, &answer(create_order(self.ledger, id, order).await)?).await
    }

    async fn look_up(&self, id: &RequestId, how: &str) -> Result<()> {
        let found = self.ledger.lookup(id).await?;
        let pick = found.follow_ups.last().context("the order has no follow-up")?;
        self.row(id, how, &format!("{}, follow-up {}", found.state, pick.state)).await
    }

    /// A service runs its relay all the time. This one stops when it has no backlog.
    async fn run_relay(&self, id: &RequestId) -> Result<()> {
        let drained = async || {
            Ok(self.ledger.backlog().await?.iter().all(|left| left.topic != warehouse::TOPIC))
        };
        let mut waited = Ok(());
        warehouse::relay(self.ledger).run(async { waited = until(drained).await }).await;
        waited?;
        self.look_up(id, "after a relay has run").await
    }

    async fn delete_by_hand(&self, id: &RequestId) -> Result<()> {
        let delete = format!("DELETE FROM idem_requests WHERE {THIS_REQUEST}");
        self.write(&delete, [id.account(), id.key()]).await?;
        self.row(id, "its row deleted", "-").await
    }

    async fn write(&self, sql: &str, params: impl Params) -> Result<()> {
        let db = self.ledger.store().transaction().await?;
        db.execute(sql, params)?;
        Ok(db.commit().await?)
    }

    async fn row(&self, id: &RequestId, how: &str, answer: &str) -> Result<()> {
        let sql = "SELECT (SELECT count(*) FROM example_orders WHERE account IN (?1, ?2)),
            (SELECT count(*) FROM idem_requests WHERE account IN (?1, ?2)),
            (SELECT count(*) FROM idem_follow_ups WHERE account IN (?1, ?2)),
            (SELECT count(*) FROM example_picks WHERE account IN (?1, ?2))";
        let db = self.ledger.store().transaction().await?;
        let counts: (i64, i64, i64, i64) =
            db.query_one(sql, self.accounts, |row| row.try_into())?;
        Ok(line(&format!("{} {}, {how}", id.account(), id.key()), answer, <[_; 4]>::from(counts))?)
    }
}

/// `name`, or else the first of `name-2`, `name-3` and so on that nothing in the file has used.
fn fresh_account(db: &Connection, name: &str) -> Result<String> {
    db.execute_batch("CREATE TABLE IF NOT EXISTS example_accounts (name TEXT PRIMARY KEY)")?;
    let reserve = "INSERT OR IGNORE INTO example_accounts
        SELECT ?1 WHERE NOT EXISTS (SELECT 1 FROM idem_requests WHERE account = ?1)";
    let (mut account, mut number) = (name.to_owned(), 1);
    while db.execute(reserve, [&account])? == 0 {
        number += 1;
        account = format!("{name}-{number}");
    }
    Ok(account)
}

async fn until(done: impl AsyncFn() -> Result<bool>) -> Result<()> {
    let started = Instant::now();
    while !done().await? {
        ensure!(
            started.elapsed() < Duration::from_secs(60),
            "the relay did not finish in a minute"
        );
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

fn scene(title: &str) -> io::Result<()> {
    writeln!(io::stdout(), "\n{title}")
}

fn line(attempt: &str, answer: &str, [a, b, c, d]: [impl Display; 4]) -> io::Result<()> {
    writeln!(io::stdout(), "  {attempt:32}  {answer:36}  {a:>6}  {b:>8}  {c:>10}  {d:>5}")
}
