//! The binary behind PgBouncer in transaction mode.

use idem_test_servers::Pooler;

use crate::run::Run;
use crate::shop::{Order, Shop};

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "needs PgBouncer"]
async fn reading_and_upkeep_work_on_a_shared_server_connection() {
    let mut shop = Shop::postgres().await;
    let pooler = Pooler::start(&shop.database);
    shop.database = pooler.url().into();
    shop.place([Order { topics: &["mail"], ..Order::new("K1") }, Order::expired("K2")]).await;
    let dead = shop.deliver("mail", Err("no such address")).await;
    let json = |line: &str| shop.idem(&format!("{line} --json")).json();

    // Twice, since a named statement would still be there the second time.
    for _ in 0..2 {
        shop.idem("migrate").text();
        assert_eq!(json("lookup --account A7 --operation buy K1")["state"], "completed");
        assert_eq!(json("void --account A7 --operation buy K3")["state"], "voided");
        assert_eq!(json("stats")["total"], 3);
        assert_eq!(json("follow-ups")["follow_ups"][0]["id"], dead);
        assert!(shop.idem("search --account A7 order/1").text().contains("K1"));
    }
    assert_eq!(json(&format!("retry {dead}"))["retried"], dead);
    assert_eq!(json("sweep")["swept"], 1);
    assert_eq!(json("erase --account A7 --yes")["erased"], 1);
    assert_eq!(shop.rows().await, ["K1 expired", "K2 expired", "K3 voided"]);
    assert_eq!(shop.follow_ups().await, ["K1 mail pending+"]);
}
