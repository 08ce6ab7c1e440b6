use idem_test_servers::TestDatabase;
use serde_json::json;

use crate::service::Service;

async fn assert_tenants_are_apart(service: &Service) {
    for tenant in ["acme", "zeta"] {
        service.open(tenant, "ann", 100).await;
        service.open(tenant, "bob", 0).await;
    }
    service.open("zeta", "cy", 5).await;

    for (tenant, cents) in [("acme", 10), ("zeta", 20)] {
        let answer = service.transfer(tenant, "K1", ["ann", "bob"], cents).await;
        assert_eq!((answer.status, answer.replayed), (201, false), "{answer:?}");
    }
    service.transfer("acme", "K2", ["cy", "ann"], 5).await.assert_refused("unknown_wallet");
    assert_eq!(service.balances("acme").await, json!({ "ann": 90, "bob": 10 }));
    assert_eq!(service.balances("zeta").await, json!({ "ann": 80, "bob": 20, "cy": 5 }));
    assert_eq!(service.rows().await, (7, 5));
}

#[tokio::test]
async fn tenants_share_no_wallet_and_no_key_under_a_superuser_and_after_a_restart() {
    let service = Service::start().await;
    assert_tenants_are_apart(&service).await;

    let database = service.stop().await;
    let url = database.url().to_owned();
    let service = Service::start_on(database, &url).await;
    assert!(service.transfer("acme", "K1", ["ann", "bob"], 10).await.replayed);
    assert_eq!(service.balances("acme").await, json!({ "ann": 90, "bob": 10 }));
}

#[tokio::test]
async fn tenants_share_no_wallet_and_no_key_under_a_user_who_may_only_create_tables() {
    let database = TestDatabase::new().await;
    let admin = database.connect().await;
    let mut url = reqwest::Url::parse(database.url()).unwrap();
    let user = url.path()[1..].to_owned();
    let create =
        format!("CREATE ROLE {user} LOGIN PASSWORD '{user}'; GRANT ALL ON SCHEMA public TO {user}");
    admin.batch_execute(&create).await.unwrap();
    url.set_username(&user).and_then(|()| url.set_password(Some(&user))).unwrap();

    let service = Service::start_on(database, url.as_str()).await;
    assert_tenants_are_apart(&service).await;

    let _database = service.stop().await;
    admin.batch_execute(&format!("DROP OWNED BY {user}; DROP ROLE {user}")).await.unwrap();
}
