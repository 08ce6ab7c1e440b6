//! The binary behind PgBouncer in transaction mode.

use idem_test_servers::Pooler;

use crate::cli::{Cli, Order};
use crate::run::Run;

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs PgBouncer"]
async fn reading_and_upkeep_work_on_a_shared_server_connection() {
    let mut cli = Cli::on_postgres().await;
    let pooler = Pooler::start(&cli.database);
    cli.database = pooler.url().into();
    cli.place([Order { topics: &["mail"], ..Order::new("K1") }, Order::expired("K2")]).await;
    let dead = cli.deliver("mail", Err("no such address")).await;
    let json = |arguments: &str| cli.idem(&format!("{arguments} --json")).json();

    // Twice, since a named statement would still be there the second time.
    for _ in 0..2 {
        cli.idem("migrate").text();
        assert_eq!(json("lookup --account A7 --operation buy K1")["state"], "completed");
        assert_eq!(json("void --account A7 --operation buy K3")["state"], "voided");
        assert_eq!(json("stats")["total"], 3);
        assert_eq!(json("follow-ups")["follow_ups"][0]["id"], dead);
        assert!(cli.idem("search --account A7 order/1").text().contains("K1"));
    }
    assert_eq!(json(&format!("retry {dead}"))["retried"], dead);
    assert_eq!(json("sweep")["swept"], 1);
    assert_eq!(json("erase --account A7 --yes")["erased"], 1);
    assert_eq!(cli.rows().await, ["K1 expired", "K2 expired", "K3 voided"]);
    assert_eq!(cli.follow_ups().await, ["K1 mail pending+"]);
}
