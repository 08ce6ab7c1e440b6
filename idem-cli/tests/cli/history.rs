//! The questions that support is asked, and the record of what it did.

use std::time::Duration;

use idem::Schedule;
use serde_json::{Value, json};

use crate::cli::{Cli, Order};
use crate::run::Run;

on_both!(
    after_an_outage_a_retry_takes_the_failing_and_each_keeps_its_history,
    the_newest_come_first_and_equal_payloads_are_marked,
    one_filter_lists_retries_and_skips,
    an_erasure_counts_the_queued_and_can_drop_them,
    each_action_says_who_and_why,
);

fn column(page: &Value, rows: &str, name: &str) -> Vec<Value> {
    page[rows].as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

fn keys(cli: &Cli, filter: &str) -> Vec<Value> {
    column(&cli.idem(&format!("follow-ups --json {filter}")).json(), "follow_ups", "key")
}

async fn after_an_outage_a_retry_takes_the_failing_and_each_keeps_its_history(cli: Cli) {
    let order = |key| Order { topics: &["pick"], ..Order::new(key) };
    cli.place([Order { topics: &["pick", "pick"], ..order("failing") }]).await;
    let id = cli.deliver("pick", Err("busy")).await;
    cli.place([order("under way")]).await;
    cli.lease("pick").await;
    let schedule = || Schedule::after(Duration::from_secs(3600));
    cli.place([Order { schedule, ..order("delayed") }, order("due")]).await;

    let split = || {
        let backlog = &cli.idem("stats --json").json()["backlog"][0];
        ["due", "under_way", "failing", "waiting_in_line", "delayed"].map(|it| backlog[it].clone())
    };
    assert_eq!(split(), [1; 5]);
    let text = cli.idem("stats").text();
    assert!(text.contains("UNDER WAY  FAILING  IN LINE  DELAYED"), "{text}");
    assert!(cli.idem("follow-ups --stuck").text().contains("pending (failing)"));
    cli.idem("retry --topic pick").refusal("retries 1 dead or failing");
    assert_eq!(cli.idem("retry --topic pick --by Zoë --yes --json").json()["retried"], 1);
    assert_eq!(split(), [2, 1, 0, 1, 1]);

    cli.deliver("pick", Ok(())).await;
    let found = cli.idem(&format!("follow-ups {id} --json")).json();
    assert_eq!(
        json!([found["state"], found["sent"], found["error"], found["retried_by"]]),
        json!(["delivered", 2, "busy", "Zoë"])
    );
    assert_eq!(cli.idem("lookup --account A7 failing --json").json()["follow_ups"][0], found);
    let delivered = format!("delivered {}", found["settled_at"].as_str().unwrap());
    for command in [&format!("follow-ups {id}"), "lookup --account A7 failing"] {
        let text = cli.idem(command).text();
        let rest = "sent 2 times, retried by Zoë, last error: busy";
        assert!(text.contains(&delivered) && text.contains(rest), "{text}");
    }
}

async fn the_newest_come_first_and_equal_payloads_are_marked(cli: Cli) {
    for (key, payload) in [("K2", 5), ("K3", 6), ("K1", 5)] {
        cli.place([Order { payload, ..Order::new(key) }]).await;
        // So that the next is stored in a later millisecond.
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let first = cli.idem("list --account A7 --newest --limit 2 --json").json();
    assert_eq!(column(&first, "requests", "key"), ["K1", "K3"]);
    let twins = column(&first, "requests", "same_payload_as");
    assert_eq!([&twins[0]["key"], &twins[1]], [&json!("K2"), &Value::Null]);
    let after = first["next"].as_str().unwrap();
    let last = cli.idem(&format!("list --account A7 --newest --after {after} --json")).json();
    assert_eq!(column(&last, "requests", "key"), ["K2"]);

    let table = cli.idem("list --account A7 --newest").text();
    let marks = table.lines().skip(1).map(|line| line.split_whitespace().last().unwrap());
    assert_eq!(Vec::from_iter(marks), ["K2", "-", "K1"], "{table}");
}

async fn one_filter_lists_retries_and_skips(cli: Cli) {
    let schedule = || Schedule::now().in_line("order/1");
    cli.place([
        Order { topics: &["pick"], schedule, ..Order::new("K1") },
        Order { topics: &["mail"], schedule, ..Order::new("K2") },
        Order { topics: &["mail"], ..Order::new("K3") },
        Order { topics: &["ship"], schedule, account: "B1", ..Order::new("K4") },
    ])
    .await;
    for topic in ["pick", "ship"] {
        cli.deliver(topic, Err("closed")).await;
    }
    assert_eq!(keys(&cli, "--account A7"), ["K1", "K2", "K3"]);
    assert_eq!(keys(&cli, "--topic mail"), ["K2", "K3"]);
    assert_eq!(keys(&cli, "--line order/1"), ["K1", "K2", "K4"]);
    assert_eq!(keys(&cli, "--account A7 --line order/1 --topic mail"), ["K2"]);

    let ids = column(&cli.idem("follow-ups --json").json(), "follow_ups", "id");
    let [head, behind] = [0, 1].map(|place| ids[place].as_str().unwrap());
    cli.idem(&format!("retry {behind}")).refusal(&format!("behind follow-up {head}"));
    cli.idem(&format!("skip {head} --account B1 --yes")).refusal("cannot be used with");
    cli.idem("skip --yes").refusal("required");
    cli.idem("skip --topic mail").refusal("up to 2 unsettled");
    assert_eq!(cli.idem("retry --account B1 --line order/1 --yes --json").json()["retried"], 1);
    let text = cli.idem("skip --topic mail --yes").text();
    assert!(text.contains("Skipped 1 follow-up.") && text.contains("wait behind"), "{text}");
    assert_eq!(
        cli.follow_ups().await,
        ["K1 pick dead+", "K2 mail pending+", "K3 mail skipped", "K4 ship pending+"]
    );
    assert_eq!(cli.idem("skip --account A7 --line order/1 --yes --json").json()["skipped"], 2);
    assert_eq!(keys(&cli, "--state skipped"), ["K1", "K2", "K3"]);
}

async fn an_erasure_counts_the_queued_and_can_drop_them(cli: Cli) {
    cli.place([
        Order { topics: &["mail"; 30], ..Order::new("K1") },
        Order { topics: &["ship"], account: "B1", ..Order::new("K2") },
    ])
    .await;
    cli.lease("mail").await;
    cli.idem("erase --account A7").refusal("erases 1 result. It leaves 30 unsettled follow-ups");
    let erase = "erase --account A7 --including-unsettled";
    cli.idem(erase).refusal("drops 30 unsettled follow-ups, of which a relay had leased 1");
    assert_eq!(keys(&cli, "--account A7").len(), 30);

    let text = cli.idem(&format!("{erase} --yes")).text();
    assert!(text.contains("Dropped 30") && text.contains("had leased 1"), "{text}");
    let left = [&["K1 mail skipped"; 30][..], &["K2 ship pending+"]].concat();
    let mut rows = cli.follow_ups().await;
    rows.sort();
    assert_eq!(rows, left);
    assert_eq!(cli.rows().await, ["K1 expired", "K2 completed+"]);
}

async fn each_action_says_who_and_why(cli: Cli) {
    assert_eq!(cli.idem("actions").text(), "No actions.\n");
    cli.place([Order { topics: &["mail"], ..Order::new("K1") }]).await;
    let id = cli.deliver("mail", Err("closed")).await;
    for command in [
        "void --account B1 --operation buy K2",
        &format!("retry {id}"),
        &format!("skip {id} --yes"),
        "erase --account A7 --yes",
        "forget --older-than 0s --allow-reuse --yes",
    ] {
        cli.idem(command).arg("--why=").refusal("reason is not valid");
        cli.idem(command).args(["--by", "Zoë", "--why", " ticket 12\r\n"]).text();
    }
    cli.idem("erase --account A7").refusal("--yes");
    let all = ["forget_allowing_reuse 2", "erase 1", "skip 1", "retry 1", "void 1"];
    assert_eq!(cli.actions(""), all);
    assert_eq!(cli.actions("--account B1"), ["void 1"]);
    let page = cli.idem("actions --limit 3 --json").json();
    assert_eq!(cli.actions(&format!("--after {}", page["next"].as_str().unwrap())), all[3..]);
    let skip = &page["actions"][2];
    assert_eq!([&skip["by"], &skip["why"], &skip["target"]["message"]], ["Zoë", "ticket 12", &id]);
    let text = cli.idem("actions").text();
    assert!(
        text.contains("account B1, operation buy, key K2") && !text.contains("secret"),
        "{text}"
    );

    cli.idem("void --account B1 --operation buy K3").text();
    let last = &cli.idem("actions --json").json()["actions"][0];
    let login = whoami::username().unwrap_or("unknown".into());
    assert_eq!([&last["by"], &last["why"]], [&login, "no reason given"]);
}
