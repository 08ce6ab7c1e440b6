//! `lookup`, `void`, `list`, `search` and `stats`.

use serde_json::{Value, json};

use crate::cli::{Cli, Order, Store};
use crate::run::{Run, idem};

on_both!(
    every_state_is_an_answer_and_reading_changes_nothing,
    lookup_loses_no_digit,
    lookup_finds_a_key_without_its_operation,
    list_takes_an_operation_and_a_time_as_people_type_it,
    void_reports_what_stands,
    void_refuses_a_key_that_stands_elsewhere_in_the_account,
    pages_cover_the_scope_once_and_go_no_further,
    stored_text_cannot_command_a_terminal,
    options_go_anywhere_and_keys_may_look_like_them,
    a_closed_pipe_is_no_failure,
);

const LOOKUP: &str = "lookup --account A7 --operation buy";

fn keys(page: &Value) -> Vec<&str> {
    page["requests"].as_array().unwrap().iter().map(|row| row["key"].as_str().unwrap()).collect()
}

async fn every_state_is_an_answer_and_reading_changes_nothing(cli: Cli) {
    cli.place([Order::new("K1"), Order::expired("K2")]).await;
    cli.idem("void --account A7 --operation buy K3 --yes").text();
    for (key, state, result) in [
        ("K1", "completed", json!(1)),
        ("K2", "expired", Value::Null),
        ("K3", "voided", Value::Null),
        ("K4", "not_recorded", Value::Null),
    ] {
        let found = cli.idem(&format!("{LOOKUP} {key} --json")).json();
        assert_eq!(
            [&found["key"], &found["state"], &found["result"]],
            [&json!(key), &json!(state), &result]
        );
        assert!(cli.idem(&format!("{LOOKUP} {key}")).text().contains(state));
    }
    let expired = cli.idem(&format!("{LOOKUP} K2 --json")).json();
    assert_eq!(expired["reference"], "order/1");
    for time in ["created_at", "expires_at"] {
        humantime::parse_rfc3339(expired[time].as_str().unwrap()).unwrap();
    }
    assert_eq!(cli.idem(&format!("{LOOKUP} K1 --user u1 --json")).json()["state"], "not_recorded");
    assert_eq!(keys(&cli.idem("list --account A7 --state expired --json").json()), ["K2"]);
    let counts = ["completed", "expired", "voided"]
        .map(|state| json!({ "operation": "buy", "state": state, "count": 1 }));
    assert_eq!(
        cli.idem("stats --json").json(),
        json!({ "counts": counts, "total": 3, "backlog": [] })
    );
    assert_eq!(cli.idem("stats --account B1 --json").json()["total"], 0);
    cli.idem(&format!("{LOOKUP} é")).refusal("ASCII");
    assert_eq!(cli.rows().await, ["K1 completed+", "K2 completed+", "K3 voided"]);
}

async fn lookup_loses_no_digit(cli: Cli) {
    let result = "[\r\n\t0.10000000000000000000001,18446744073709551617]";
    cli.place([Order { result, ..Order::new("K1") }]).await;
    let text = cli.idem(&format!("{LOOKUP} K1 --json")).text();
    assert!(
        text.contains(r#""result":[0.10000000000000000000001,18446744073709551617]"#),
        "{text}"
    );
    assert!(text.contains(&format!(r#""payload":[{}]"#, u128::MAX)), "{text}");
}

async fn void_reports_what_stands(cli: Cli) {
    cli.place([Order::new("K1")]).await;
    for (key, state, code) in [("K1", "completed", 1), ("K2", "voided", 0), ("K2", "voided", 0)] {
        let ended = cli.idem(&format!("void --account A7 --operation buy {key} --json")).finish();
        let stands: Value = serde_json::from_slice(&ended.stdout).unwrap();
        assert_eq!((stands["state"].as_str(), ended.status.code()), (Some(state), Some(code)));
    }
    assert_eq!(cli.attempt(Order::new("K2")).await.unwrap_err().code(), "voided");
    assert_eq!(cli.rows().await, ["K1 completed+", "K2 voided"]);
}

async fn void_refuses_a_key_that_stands_elsewhere_in_the_account(cli: Cli) {
    cli.place([Order::new("K1"), Order { user: Some("u1"), ..Order::new("K2") }]).await;
    let (shared, own) = ("buy and no --user, as order/1", "buy and --user u1, as order/1");
    for (slip, stands) in [
        ("--operation biy K1", shared),
        ("--user u1 --operation buy K1", shared),
        ("--operation buy K2", own),
        ("--user u2 --operation buy K2 --yes", own),
    ] {
        let message = cli.idem(&format!("void --account A7 {slip}")).refusal("--force");
        assert!(message.contains(&format!("completed under --operation {stands}")), "{message}");
    }
    assert_eq!(cli.rows().await, ["K1 completed+", "K2 completed+"]);

    let slip = "void --account A7 --operation biy K1";
    assert_eq!(cli.idem(&format!("{slip} --force --json")).json()["state"], "voided");
    cli.idem(slip).refusal("--force");
    // Neither another account's key nor a voided one stands in the way.
    for operation in ["biy", "buy"] {
        cli.idem(&format!("void --account A8 --operation {operation} K1")).text();
    }
    let mut rows = cli.rows().await;
    rows.sort();
    assert_eq!(rows, ["K1 completed+", "K1 voided", "K1 voided", "K1 voided", "K2 completed+"]);
}

async fn pages_cover_the_scope_once_and_go_no_further(cli: Cli) {
    cli.place([
        Order::new("K1"),
        Order::new("K2 '$x"),
        Order { reference: "order/2", ..Order::new("K3") },
        Order { user: Some("u1"), ..Order::new("K4") },
        Order { account: "B1", ..Order::new("K5") },
    ])
    .await;
    for (command, rest) in [("list", &["K3", "K4"][..]), ("search order/1", &["K4"])] {
        let first = cli.idem(&format!("{command} --account A7 --limit 2 --json")).json();
        assert_eq!(keys(&first), ["K1", "K2 '$x"]);
        let after = format!("--after {}", first["next"].as_str().unwrap());
        let table = cli.idem(&format!("{command} --account A7 --limit 2")).text();
        assert!(table.contains("K2 '$x") && table.contains(&after), "{table}");
        let last = cli.idem(&format!("{command} --account A7 --limit 2 {after} --json")).json();
        assert_eq!((keys(&last).as_slice(), &last["next"]), (rest, &Value::Null));
        cli.idem(&format!("{command} --account B1 {after}")).refusal("cursor");
    }
    assert_eq!(keys(&cli.idem("list --account A7 --user u1 --json").json()), ["K4"]);
    cli.idem("list --account A7 --after K1").refusal("cursor");
    cli.idem("list --account A7 --state done").refusal("completed");
}

async fn stored_text_cannot_command_a_terminal(cli: Cli) {
    let stored = "x\x1b[2J\x07\r\x7f\u{9b}31m\u{202e}\u{2066}é";
    cli.place([Order { result: &json!(stored).to_string(), ..Order::new("K1") }, Order::new("K2")])
        .await;
    // The library refuses such names, but other programs can write to its tables.
    cli.shop.sql(&format!("UPDATE idem_requests SET reference = '{stored}'")).await;
    cli.shop
        .sql(&format!("UPDATE idem_requests SET operation = '{stored}' WHERE key = 'K2'"))
        .await;
    for command in [&format!("{LOOKUP} K1"), "list --account A7", "stats"] {
        for format in [None, Some("--json")] {
            let text = cli.idem(command).args(format).text();
            let plain = |c| matches!(c, ' '..='~' | '\n' | 'é');
            assert!(text.contains("\\u009b31m") && text.chars().all(plain), "{text:?}");
        }
    }
    let found = cli.idem(&format!("{LOOKUP} K1 --json")).json();
    assert_eq!([&found["reference"], &found["result"]], [stored; 2]);
}

async fn options_go_anywhere_and_keys_may_look_like_them(cli: Cli) {
    let awkward = [("-h4x", "-h4x"), ("--K1", "--K1"), ("-5", "-5"), ("--json", "-- --json")];
    for (key, typed) in awkward {
        cli.place([Order::new(key)]).await;
        let found = cli.idem(&format!("--json {LOOKUP} {typed}")).json();
        assert_eq!([&found["key"], &found["state"]], [key, "completed"]);
    }
    let database = cli.database.replace("postgres://", "postgresql://");
    for (arguments, variable) in [
        (&["stats", "--json"][..], database.as_str()),
        (&["stats", "--json", "--database", &database], "missing.db"),
        (&["--database", &database, "--json", "stats"], "missing.db"),
    ] {
        assert_eq!(idem(arguments.to_vec()).env("DATABASE_URL", variable).json()["total"], 4);
    }
}

async fn a_closed_pipe_is_no_failure(cli: Cli) {
    for command in ["stats", "schema", "completions bash", "--help"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = cli.idem(command).stdout(writer).finish();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

async fn lookup_finds_a_key_without_its_operation(cli: Cli) {
    let of_user = |key| Order { user: Some("u1"), ..Order::new(key) };
    cli.place([of_user("K1"), of_user("K2"), Order::new("K2")]).await;
    let whole = cli.idem(&format!("{LOOKUP} --user u1 K1 --json")).json();
    assert_eq!(cli.idem("lookup --account A7 K1 --json").json(), whole);
    let message = cli.idem("lookup --account A7 K2").refusal("2 requests have this key");
    assert!(message.contains("buy and no --user") && message.contains("--user u1"), "{message}");
    assert_eq!(cli.idem("lookup --account A7 --user u1 K2 --json").json()["user"], "u1");
    for absent in ["A7 K3", "A8 K1", "A7 --user u2 K1"] {
        cli.idem(&format!("lookup --account {absent}")).refusal("no request is recorded");
    }
}

async fn list_takes_an_operation_and_a_time_as_people_type_it(cli: Cli) {
    cli.place([Order::new("K1"), Order::new("K2")]).await;
    cli.idem("void --account A7 --operation pay K3").text();
    let old = match cli.store {
        Store::Sqlite(_) => "1583055000000",
        Store::Postgres(_) => "'2020-03-01T09:30:00Z'",
    };
    cli.shop.sql(&format!("UPDATE idem_requests SET created_at = {old} WHERE key = 'K1'")).await;
    assert_eq!(keys(&cli.idem("list --account A7 --operation pay --json").json()), ["K3"]);

    let since = |when| {
        let mut command = cli.idem("list --account A7 --operation buy --json --since");
        command.arg(when);
        command
    };
    for when in [
        "2020-03-01",
        "2020-03-01 9:30",
        "2020-03-01t09:30:00z",
        "2020-03-01T15:00:00+05:30",
        " 2020-03-01 09:30:00 UTC\r\n",
        "9999years",
    ] {
        assert_eq!(keys(&since(when).json()), ["K2", "K1"], "{when}");
    }
    for when in [
        "2020-03-02",
        "2020-03-01T09:30:00.001Z",
        "2020-03-01 04:31 -0500",
        "2h",
        "30m",
        "3 days ago",
    ] {
        assert_eq!(keys(&since(when).json()), ["K2"], "{when}");
    }
    for when in ["", "12", "2020-02-30", "2020-03-0é", "2020-03-01T09:30+25:00", "01/03/2020"] {
        since(when).refusal("write a date");
    }
    for age in ["18446744073709551615s 1000ms", "1844674407 3709551615s 500ms 500ms"] {
        since(age).refusal("write a date");
        cli.idem("forget --dry-run --older-than").arg(age).refusal("too long");
    }
}
