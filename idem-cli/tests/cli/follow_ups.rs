//! `follow-ups`, `retry` and `skip`, and follow-ups in the other commands.

use idem_test_shop::AnyShop;
use serde_json::{Value, json};

use crate::cli::{Cli, Order};
use crate::run::Run;

on_both!(
    the_unsettled_are_listed_paged_and_counted_without_their_bodies,
    a_retried_follow_up_is_delivered_and_so_is_the_one_behind_it,
    skip_shows_what_it_would_drop_and_drops_only_that,
    a_topic_is_counted_and_then_retried_past_the_first_page,
    erase_says_which_follow_ups_it_left,
    a_stored_error_cannot_command_a_terminal,
);

const LOOKUP: &str = "lookup --account A7 --operation buy K1";
const LEFT: [&str; 3] = ["K1 broken dead+", "K1 mail pending+", "K2 other pending+"];

/// The ids of K1's dead follow-up, of the one behind it, and of K2's.
async fn backlog(cli: &Cli) -> [String; 3] {
    cli.place([
        Order { topics: &["broken", "mail"], ..Order::new("K1") },
        Order { topics: &["other"], user: Some("u1"), ..Order::new("K2") },
    ])
    .await;
    cli.deliver("broken", Err("no such bin")).await;
    assert_eq!(cli.follow_ups().await, LEFT);
    column(&cli.idem("follow-ups --json").json(), "id").try_into().unwrap()
}

fn column(page: &Value, name: &str) -> Vec<String> {
    let rows = page["follow_ups"].as_array().unwrap();
    rows.iter().map(|row| row[name].as_str().unwrap_or("-").to_owned()).collect()
}

async fn the_unsettled_are_listed_paged_and_counted_without_their_bodies(cli: Cli) {
    assert_eq!(cli.idem("follow-ups").text(), "No follow-ups.\n");
    let [dead, behind, _] = backlog(&cli).await;
    let page = cli.idem("follow-ups --state dead --json").json();
    let created_at = page["follow_ups"][0]["created_at"].as_str().unwrap();
    humantime::parse_rfc3339(created_at).unwrap();
    let row = json!({
        "id": dead, "topic": "broken", "state": "dead", "account": "A7", "user": null,
        "operation": "buy", "key": "K1", "line": null, "attempts": 1, "created_at": created_at, "due_at": null,
        "error": "no such bin", "delay_seconds": null, "sent": 1, "leased": false, "settled_at": null,
        "retried_by": null,
    });
    assert_eq!(page, json!({ "follow_ups": [row], "next": null }));
    assert_eq!(cli.idem(&format!("{LOOKUP} --json")).json()["follow_ups"][0], row);
    assert_eq!(column(&cli.idem("follow-ups --state pending --json").json(), "user"), ["-", "u1"]);

    assert_eq!(cli.idem("follow-ups --limit 2 --json").json()["next"], behind);
    assert!(cli.idem("follow-ups --limit 2").text().contains(&format!("--after {behind}")));
    let last = cli.idem(&format!("follow-ups --limit 2 --after {behind} --json")).json();
    assert_eq!((column(&last, "key"), &last["next"]), (vec!["K2".into()], &Value::Null));
    cli.idem("follow-ups --after K1").refusal("cursor");
    cli.idem("follow-ups --state lost").refusal("pending, dead");

    let stats = cli.idem("stats --json").json();
    let counts = stats["backlog"].as_array().unwrap().iter().map(|topic| {
        assert!(topic["oldest_seconds"].as_f64().unwrap() < 3600.0, "{topic}");
        format!("{} {} {}", topic["topic"].as_str().unwrap(), topic["pending"], topic["dead"])
    });
    assert_eq!(Vec::from_iter(counts), ["broken 0 1", "mail 1 0", "other 1 0"]);
    assert_eq!(cli.idem("stats --account B1 --json").json()["backlog"], Value::Null);

    for command in [LOOKUP, "follow-ups", "stats"] {
        let text = cli.idem(command).text();
        assert!(
            text.contains("broken") && text.contains("mail") && !text.contains("secret"),
            "{text}"
        );
    }
    assert_eq!(cli.follow_ups().await, LEFT);
}

async fn a_retried_follow_up_is_delivered_and_so_is_the_one_behind_it(cli: Cli) {
    let [dead, behind, _] = backlog(&cli).await;
    cli.idem(&format!("retry {behind}")).refusal(&format!("waits behind follow-up {dead}"));
    cli.idem("retry K1").refusal("UUID");
    assert_eq!(cli.follow_ups().await, LEFT);

    let pasted = format!("{}\r\n", dead.to_uppercase());
    assert_eq!(cli.idem("retry --json").arg(pasted).json(), json!({ "retried": dead }));
    assert_eq!(cli.deliver("broken", Ok(())).await, dead);
    assert_eq!(cli.deliver("mail", Ok(())).await, behind);
    cli.idem(&format!("retry {dead}")).refusal("has been delivered");
    assert_eq!(column(&cli.idem(&format!("{LOOKUP} --json")).json(), "state"), ["delivered"; 2]);
    assert_eq!(cli.follow_ups().await, ["K1 broken delivered", "K1 mail delivered", LEFT[2]]);
}

async fn skip_shows_what_it_would_drop_and_drops_only_that(cli: Cli) {
    backlog(&cli).await;
    // As close together as ids can be.
    let [behind, dead, unused] =
        [0, 15, 7].map(|n| format!("01000000-0001-7abc-9def-0123456789a{n:x}"));
    for (id, topic) in [(&dead, "broken"), (&behind, "mail")] {
        cli.shop
            .sql(&format!("UPDATE idem_follow_ups SET id = '{id}' WHERE topic = '{topic}'"))
            .await;
    }
    let message = cli.idem(&format!("skip {dead}")).refusal("--yes");
    for part in ["to broken: dead", "no such bin", "account A7, operation buy, key K1", "1 later"] {
        assert!(message.contains(part), "{message}");
    }
    cli.idem(&format!("skip {behind} --yes")).refusal("waits behind");
    cli.idem(&format!("skip {unused} --yes")).refusal("no follow-up has");
    assert_eq!(cli.follow_ups().await, LEFT);

    assert_eq!(cli.idem(&format!("skip {dead} --yes --json")).json(), json!({ "skipped": dead }));
    assert_eq!(cli.deliver("mail", Ok(())).await, behind);
    assert_eq!(cli.follow_ups().await, ["K1 broken skipped", "K1 mail delivered", LEFT[2]]);
}

async fn erase_says_which_follow_ups_it_left(cli: Cli) {
    backlog(&cli).await;
    let text = cli.idem("erase --account A7 --operation buy K1 --yes").text();
    assert!(text.contains("Erased 1 result") && text.contains("Left 2 unsettled"), "{text}");
    assert_eq!(
        cli.idem("erase --account A7 --yes --json").json(),
        json!({
            "erased": 1, "unfinished_jobs": 0, "unsettled_follow_ups": 3, "dropped_follow_ups": 0,
            "leased_follow_ups": 0,
        })
    );
    assert_eq!(cli.idem("forget --older-than 0s --allow-reuse --yes --json").json()["kept"], 2);
    assert_eq!(cli.follow_ups().await, LEFT);
}

async fn a_stored_error_cannot_command_a_terminal(cli: Cli) {
    let [dead, ..] = backlog(&cli).await;
    let stored = "x\x1b[2J\r\u{9b}31m\u{202e}";
    cli.shop
        .sql(&format!("UPDATE idem_follow_ups SET topic = '{stored}', error = '{stored}'"))
        .await;
    let (skip, retry) = (format!("skip {dead}"), format!("retry {dead}"));
    let mut texts = vec![cli.idem(&skip).refusal("--yes")];
    for command in [LOOKUP, "follow-ups", "stats"] {
        texts.extend([None, Some("--json")].map(|format| cli.idem(command).args(format).text()));
    }
    texts.push(cli.idem(&retry).text());
    for text in texts {
        let plain = text.chars().all(|c| matches!(c, ' '..='~' | '\n'));
        assert!(plain && text.contains("\\u009b31m"), "{text:?}");
    }
}

async fn a_topic_is_counted_and_then_retried_past_the_first_page(cli: Cli) {
    let keys = Vec::from_iter((0..510).map(|n| format!("K{n}")));
    cli.place([Order { topics: &["other"], ..Order::new("other") }]).await;
    cli.place(keys.iter().map(|key| Order { topics: &["mail"], ..Order::new(key) })).await;
    cli.shop.sql(
        "UPDATE idem_follow_ups SET state = 'dead', due_from = NULL, scheduled_at = NULL WHERE key <> 'K0'",
    )
    .await;
    let before = cli.follow_ups().await;
    cli.idem("retry --topic mail").refusal("retries 509 dead or failing follow-ups");
    cli.idem("retry --yes").refusal("required");
    cli.idem("retry K1 --topic mail --yes").refusal("cannot be used with");
    assert_eq!(cli.follow_ups().await, before);

    for retried in [509, 0] {
        let answer = cli.idem("retry --topic mail --yes --json").json();
        assert_eq!(answer, json!({ "retried": retried }));
    }
    assert_eq!(column(&cli.idem("follow-ups --state dead --json").json(), "topic"), ["other"]);
    let due = column(&cli.idem("follow-ups --state pending --limit 999 --json").json(), "due_at");
    assert_eq!(due.iter().filter(|due| *due != "-").count(), 510);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn what_is_due_or_recent_goes_by_the_databases_clock() {
    let cli = Cli::on_postgres().await;
    let AnyShop::Postgres(shop) = &cli.shop else { unreachable!() };
    let year_2200 = 7_258_118_400_000;
    shop.stop_clock(year_2200).await;
    cli.place([Order { topics: &["mail"], ..Order::new("K1") }]).await;
    for command in ["follow-ups", LOOKUP] {
        let shown = cli.idem(command).text();
        assert!(shown.contains("pending (due)"), "{shown}");
    }
    shop.stop_clock(year_2200 + 2 * 3_600_000).await;
    for (age, is_listed) in [("1h", false), ("3h", true)] {
        let shown = cli.idem(&format!("list --account A7 --since {age}")).text();
        assert_eq!(shown.contains("K1"), is_listed, "{shown}");
    }
}
