//! `sweep`, `erase` and `forget`.

use serde_json::json;

use crate::cli::{Cli, Order};
use crate::run::Run;

on_both!(
    sweep_drops_only_expired_results,
    erase_counts_first_and_keeps_to_its_scope,
    forget_frees_a_key_only_when_told_twice,
);

async fn sweep_drops_only_expired_results(cli: Cli) {
    cli.place([Order::new("K1"), Order::expired("K2")]).await;
    assert_eq!(cli.idem("sweep").text(), "Swept 1 request.\n");
    assert_eq!(cli.idem("sweep --json").json(), json!({ "swept": 0 }));
    assert_eq!(cli.rows().await, ["K1 completed+", "K2 expired"]);
}

async fn erase_counts_first_and_keeps_to_its_scope(cli: Cli) {
    let of = |user, key| Order { user: Some(user), ..Order::new(key) };
    let other = Order { account: "B1", ..Order::new("K5") };
    cli.place([Order::new("K1"), Order::new("K2"), of("u1", "K3"), of("u2", "K4"), other]).await;
    // Half an id must not widen to the account.
    cli.idem("erase --account A7 --operation buy --yes").refusal("<KEY>");
    cli.idem("erase --account A7 K1 --yes").refusal("--operation");
    cli.idem("erase --account A7 --user= --yes").refusal("empty");
    for (which, keys) in [
        ("--account A7 --operation buy K1", &["K1"][..]),
        ("--account A7 --user u1", &["K3"]),
        ("--account A7", &["K2", "K4"]),
    ] {
        let mut rows = cli.rows().await;
        let message = cli.idem(&format!("erase {which}")).refusal("--yes");
        assert!(message.contains(&format!("erases {} result", keys.len())), "{message}");
        assert_eq!(cli.rows().await, rows);

        assert_eq!(cli.idem(&format!("erase {which} --yes --json")).json()["erased"], keys.len());
        for row in rows.iter_mut().filter(|row| keys.contains(&&row[..2])) {
            *row = row.replace("completed+", "expired");
        }
        assert_eq!(cli.rows().await, rows);
    }
    assert_eq!(cli.attempt(Order::new("K1")).await.unwrap_err().code(), "expired");
}

async fn forget_frees_a_key_only_when_told_twice(cli: Cli) {
    let old = "01000000-0001-7abc-9def-0123456789ab";
    cli.place([Order::expired(old), Order::expired("K1"), Order::new("K2")]).await;
    let rows = cli.rows().await;
    cli.idem("forget --older-than 6m").refusal("months");
    cli.idem("forget --older-than 30").refusal("unit");
    let message = cli.idem("forget --older-than 0s --allow-reuse").refusal("--yes");
    assert!(message.contains("2 tombstones, and lets 1 key run again"), "{message}");
    assert_eq!(
        cli.idem("forget --older-than 0s --allow-reuse --dry-run --yes --json").json(),
        json!({ "refused": 1, "reusable": 1, "kept": 0, "dry_run": true })
    );
    assert_eq!(
        cli.idem("forget --older-than 0s --operation sell --yes --json").json()["refused"],
        0
    );
    assert_eq!(cli.idem("forget --older-than 9999999999y --json").json()["refused"], 0);
    assert_eq!(cli.rows().await, rows);

    assert_eq!(
        cli.idem("forget --older-than 0s --json").json(),
        json!({ "refused": 1, "reusable": 0, "kept": 1, "dry_run": false })
    );
    assert_eq!(cli.rows().await, rows[1..]);
    assert_eq!(cli.attempt(Order::new(old)).await.unwrap_err().code(), "expired");

    cli.idem("forget --older-than 0s --allow-reuse --yes").text();
    assert_eq!(cli.rows().await, ["K2 completed+"]);
}
