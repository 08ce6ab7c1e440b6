//! `pool_builder` on real servers. What depends on the environment is tested through the `idem`
//! command, which has a process of its own.

use idem_postgres::{PostgresStore, pool_builder};
use idem_test_servers::{Cluster, TlsCluster};

/// Whether the server sees an encrypted connection, or else the error with all its causes.
async fn encrypted(url: &str) -> Result<bool, String> {
    let builder = pool_builder(url).map_err(|error| error.to_string())?;
    let pool = builder.create_timeout(None).build().unwrap();
    let client = pool.get().await.map_err(|error| format!("{error:?}"))?;
    PostgresStore::new(pool).migrate().await.unwrap();
    let sql = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    Ok(client.query_one(sql, &[]).await.unwrap().get(0))
}

async fn check(url: &str, expected: Result<bool, &str>) {
    match (encrypted(url).await, expected) {
        (Err(error), Err(cause)) => assert!(error.contains(cause), "{url}: {error}"),
        (found, _) => assert_eq!(found, expected.map_err(String::from), "{url}"),
    }
}

#[tokio::test]
#[ignore = "needs installed PostgreSQL programs; .ci/run runs it"]
async fn each_mode_checks_what_it_promises() {
    for version in ["TLSv1.2", "TLSv1.3"] {
        let server = TlsCluster::start(&[("ssl_max_protocol_version", version)]).await.unwrap();
        let (issuer, name) = (Err("UnknownIssuer"), Err("NotValidForName"));
        for (mode, right, wrong_authority, wrong_name) in [
            ("disable", Ok(false), Ok(false), Ok(false)),
            ("allow", Ok(false), Ok(false), Ok(false)),
            ("allow&user=tls_only", Ok(true), issuer, Ok(true)),
            ("prefer", Ok(true), issuer, Ok(true)),
            ("prefer&user=plain_only", Ok(false), issuer, Ok(false)),
            ("require", Ok(true), issuer, Ok(true)),
            ("require&user=plain_only", Err("pg_hba"), issuer, Err("pg_hba")),
            ("verify-ca", Ok(true), issuer, Ok(true)),
            ("verify-full", Ok(true), issuer, name),
            ("verify-full&user=plain_only", Err("pg_hba"), issuer, name),
        ] {
            for (host, root, expected) in [
                ("localhost", "right.crt", right),
                ("localhost", "wrong.crt", wrong_authority),
                ("127.0.0.1", "right.crt", wrong_name),
            ] {
                let root = server.roots().join(root);
                let options = format!("sslmode={mode}&sslrootcert={}", root.display());
                check(&server.url(host, &options), expected).await;
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs installed PostgreSQL programs; .ci/run runs it"]
async fn a_server_without_tls_serves_only_the_modes_that_allow_that() {
    let (plain, other) = (Cluster::start(&[]).unwrap(), TlsCluster::start(&[]).await.unwrap());
    let url = format!("{}?sslrootcert={}/right.crt", plain.url(), other.roots().display());
    for mode in ["disable", "allow", "prefer"] {
        check(&format!("{url}&sslmode={mode}"), Ok(false)).await;
    }
    for mode in ["require", "verify-ca", "verify-full"] {
        check(&format!("{url}&sslmode={mode}"), Err("does not support TLS")).await;
    }
}

#[test]
fn refusals_name_their_cause_and_never_a_password() {
    for (url, cause) in [
        ("postgres://u@127.0.0.1/d?sslmode=hunter2", "sslmode"),
        ("postgres://u@127.0.0.1/d?sslrootcert=/missing?password=hunter2", "sslrootcert"),
        ("postgres://u@127.0.0.1/d?sslrootcert=system&sslmode=verify-ca", "needs sslmode"),
        ("postgres://u@127.0.0.1/d?sslrootcert=%FFhunter2", "UTF-8"),
        ("postgres://u@127.0.0.1/d?sslcert=hunter2", "sslcert"),
        ("postgres://u@127.0.0.1/d?sslcrl=hunter2", "sslcrl"),
        ("postgres://u@127.0.0.1/d?sslpassword=hunter2", "sslpassword"),
        ("postgres://u@127.0.0.1/d?ssl=true", "not supported"),
        ("postgres://u@127.0.0.1/d?ssl=true&sslmode=disable", "not supported"),
        ("postgres://u@127.0.0.1/d?channel_binding=hunter2", "channel_binding"),
        ("postgres://u:hunter2@[localhost/d", "brackets"),
        ("postgres://u:hunter2@127.0.0.1,[::1]5432/d", "brackets"),
        // Each of these would otherwise lose its mode.
        ("postgres://u@127.0.0.1/d?SSLMODE=verify-full", "unknown option"),
        ("postgres://u@127.0.0.1/d&sslmode=verify-full", "run into"),
        ("postgres://u@127.0.0.1/d?password=hunter2?sslmode=verify-full", "run into"),
        ("postgres://127.0.0.1:1/d?sslmode=verify-full&password=a@hunter2", "%40"),
        ("host=127.0.0.1 sslmode=require password=hunter2", "scheme"),
    ] {
        let error = pool_builder(url).map(drop).unwrap_err();
        let said = format!("{error:#} {error:?}");
        assert!(said.contains(cause) && !said.contains("hunter2"), "{url}: {said}");
    }
}
