//! The same URLs, variables and home folders, given to `idem` and to psql.

use std::fs;
use std::process::Command;

use idem_test_servers::TlsCluster;

use crate::run::{Run, idem};

/// Records whether the connection that creates a table is encrypted.
const WATCH: &str = "CREATE SCHEMA watch; CREATE TABLE watch.seen (ssl boolean);
CREATE FUNCTION watch.note() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO watch.seen SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid();
END $$;
CREATE EVENT TRIGGER note ON ddl_command_end WHEN TAG IN ('CREATE TABLE')
    EXECUTE FUNCTION watch.note()";

const TLS: Result<bool, &str> = Ok(true);
const PLAIN: Result<bool, &str> = Ok(false);
const ISSUER: Result<bool, &str> = Err("UnknownIssuer");

/// The host, the options, a variable, and what comes of them.
type Case = (&'static str, &'static str, &'static str, Result<bool, &'static str>);

#[rustfmt::skip]
const AS_PSQL: &[Case] = &[
    ("localhost", "", "", TLS),
    ("localhost", "sslmode=disable&sslrootcert=missing", "", PLAIN),
    ("localhost", "sslmode=disable&user=tls_only", "", Err("pg_hba")),
    ("localhost", "sslmode=allow", "", PLAIN),
    ("localhost", "sslmode=allow&user=tls_only", "", TLS),
    ("localhost", "sslmode=allow&user=tls_only&password=hunter2", "", Err("password auth")),
    ("localhost", "sslmode=allow&user=tls_only&sslrootcert=wrong.crt", "", ISSUER),
    ("localhost", "user=plain_only", "", PLAIN),
    ("localhost", "sslmode=require", "", TLS),
    ("localhost", "sslmode=require&sslrootcert=wrong.crt", "", ISSUER),
    ("localhost", "sslmode=require&sslrootcert=empty", "", Err("no PEM certificate")),
    ("localhost", "sslmode=require", "HOME=wrong", ISSUER),
    ("localhost", "sslmode=require&sslrootcert=", "HOME=wrong", ISSUER),
    ("localhost", "sslmode=verify-ca", "", Err("needs a root certificate")),
    ("localhost", "sslmode=verify-ca&sslrootcert=missing", "", Err("sslrootcert")),
    ("127.0.0.1", "sslmode=verify-ca&sslrootcert=right.crt", "", TLS),
    ("127.0.0.1", "sslmode=verify-full&sslrootcert=right.crt", "", Err("not valid for name")),
    ("localhost", "sslmode=verify-full&sslrootcert=right.crt&hostaddr=127.0.0.1", "", TLS),
    ("localhost", "sslmode=verify-full", "HOME=right", TLS),
    ("localhost", "sslmode=verify-full&sslrootcert=right.crt", "HOME=wrong", TLS),
    ("localhost", "ssl%6Dode=verify%2Dfull&sslrootcert=b%C3%B6th%20a+b%26c%40", "", TLS),
    ("localhost", "sslmode=verify-full&sslrootcert=notepad", "", TLS),
    ("localhost", "sslmode=verify-full", "PGSSLROOTCERT=right.crt", TLS),
    ("localhost", "sslmode=verify-full&sslrootcert=wrong.crt", "PGSSLROOTCERT=right.crt", ISSUER),
    ("127.0.0.1", "sslrootcert=right.crt", "PGSSLMODE=verify-full", Err("not valid for name")),
    ("localhost", "sslmode=require", "PGSSLMODE=disable", TLS),
    ("localhost", "sslmode=require&sslmode=disable", "", PLAIN),
    ("localhost", "sslmode=disable&sslmode=require&", "", TLS),
    ("localhost", "sslmode=require&sslrootcert=right.crt&sslrootcert=wrong.crt", "", ISSUER),
    ("localhost", "sslmode=REQUIRE", "", Err("sslmode")),
    ("localhost", "sslmode=", "", Err("sslmode")),
    ("localhost", "", "PGSSLMODE=", Err("PGSSLMODE")),
    ("localhost", "", "PGCHANNELBINDING=require", Err("channel binding")),
    ("socket", "sslmode=require", "", PLAIN),
    ("hostaddr", "sslmode=require", "", TLS),
];

/// psql connects, encrypted or not, and `idem` refuses.
#[rustfmt::skip]
const STRICTER: &[Case] = &[
    ("localhost", "sslrootcert=wrong.crt", "", ISSUER),
    ("localhost", "sslrootcert=empty", "", Err("no PEM certificate")),
    ("localhost", "sslmode=require&sslrootcert=missing", "", Err("sslrootcert")),
    ("localhost", "sslmode=require", "PGSSLCRL=missing", Err("PGSSLCRL")),
    ("localhost", "sslmode=require", "PGSSLCERT=missing", Err("PGSSLCERT")),
    ("localhost", "sslmode=require", "HOME=revoking", Err("root.crl")),
    ("socket", "sslmode=verify-full&sslrootcert=right.crt", "", Err("Unix socket")),
];

/// psql has these only from version 16.
#[rustfmt::skip]
const SYSTEM: &[Case] = &[
    ("localhost", "sslrootcert=system", "SSL_CERT_FILE=right.crt", TLS),
    ("localhost", "sslrootcert=system", "SSL_CERT_FILE=wrong.crt", ISSUER),
    ("localhost", "sslrootcert=system", "SSL_CERT_FILE=empty", Err("no root certificate")),
    ("127.0.0.1", "sslrootcert=system", "SSL_CERT_FILE=right.crt", Err("not valid for name")),
    ("localhost", "sslrootcert=system", "PGSSLMODE=require", Err("needs sslmode=verify-full")),
];

async fn server() -> TlsCluster {
    let server = TlsCluster::start(&[]).await.unwrap();
    server.client.batch_execute(WATCH).await.unwrap();
    let read = |name| fs::read_to_string(server.roots().join(name)).unwrap();
    let (right, wrong) = (read("right.crt"), read("wrong.crt"));
    for (name, text) in [
        ("empty", ""),
        ("böth a+b&c@", &format!("{wrong}a comment\n{right}")),
        ("notepad", &format!("\u{feff}{}", right.replace('\n', "\r\n"))),
        ("right/.postgresql/root.crt", &right),
        ("wrong/.postgresql/root.crt", &wrong),
        ("revoking/.postgresql/root.crt", &right),
        ("revoking/.postgresql/root.crl", ""),
    ] {
        let path = server.roots().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    server
}

/// Adds the case's URL as the last argument, and gives the command no other surroundings.
fn aim(mut command: Command, server: &TlsCluster, &(host, options, variable, _): &Case) -> Command {
    let url = match host {
        "socket" => {
            let folder = server.cluster.data_dir().to_str().unwrap();
            server.url(&folder.replace('/', "%2F"), options)
        }
        "hostaddr" => {
            let url = server.url("", options).replace("/postgres?", "&");
            url.replace("@:", "@/postgres?hostaddr=127.0.0.1&port=")
        }
        host => server.url(host, options),
    };
    command.arg(url).current_dir(server.roots()).env_clear().env("HOME", server.roots());
    command.envs(variable.split_once('='));
    command
}

fn psql(server: &TlsCluster, case: &Case) -> Option<bool> {
    let mut psql = TlsCluster::psql().unwrap();
    psql.args(["-XAtwc", "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"]);
    let output = aim(psql, server, case).finish();
    output.status.success().then_some(output.stdout == b"t\n")
}

async fn check(server: &TlsCluster, case: &Case) {
    println!("{case:?}");
    let reset = "DROP SCHEMA public CASCADE; CREATE SCHEMA public; DELETE FROM watch.seen";
    server.client.batch_execute(reset).await.unwrap();
    let mut command = aim(idem(["migrate", "--database"]), server, case);
    match case.3 {
        Ok(_) => drop(command.text()),
        Err(cause) => assert!(!command.refusal(cause).contains("hunter2")),
    }
    let seen = server.client.query_opt("SELECT DISTINCT ssl FROM watch.seen", &[]).await.unwrap();
    assert_eq!(seen.map(|row| row.get(0)), case.3.ok());
}

#[tokio::test]
#[ignore = "needs installed PostgreSQL programs; .ci/run runs it"]
async fn idem_encrypts_and_refuses_where_psql_does() {
    let server = server().await;
    // Before version 15, psql finds its home in the password file and ignores the variable.
    let version = "SELECT current_setting('server_version_num')::int >= 150000";
    let obeys_home: bool = server.client.query_one(version, &[]).await.unwrap().get(0);
    for case in AS_PSQL {
        if obeys_home || !case.2.starts_with("HOME=") {
            assert_eq!(psql(&server, case), case.3.ok(), "{case:?}");
        }
        check(&server, case).await;
    }
}

#[tokio::test]
#[ignore = "needs installed PostgreSQL programs; .ci/run runs it"]
async fn idem_refuses_where_psql_settles_for_less() {
    let server = server().await;
    for case in STRICTER {
        assert!(psql(&server, case).is_some(), "{case:?}");
        check(&server, case).await;
    }
}

#[tokio::test]
#[ignore = "needs installed PostgreSQL programs; .ci/run runs it"]
async fn the_roots_of_the_system_always_verify_in_full() {
    let server = server().await;
    for case in SYSTEM {
        check(&server, case).await;
    }
}

#[tokio::test]
#[ignore = "needs installed PostgreSQL programs; .ci/run runs it"]
async fn a_version_1_certificate_encrypts_and_is_never_trusted() {
    for version in ["TLSv1.2", "TLSv1.3"] {
        let settings = [("ssl_max_protocol_version", version)];
        let server = TlsCluster::start_with_version_1(&settings).await.unwrap();
        server.client.batch_execute(WATCH).await.unwrap();
        for case in &[
            ("localhost", "", "", TLS),
            ("localhost", "sslmode=require", "", TLS),
            ("localhost", "sslmode=require&sslrootcert=right.crt", "", Err("CertVersion")),
        ] {
            assert_eq!(psql(&server, case), case.3.ok(), "{case:?}");
            check(&server, case).await;
        }
    }
}

/// A URL, `PGPASSWORD`, and the refusal if there is one. Nothing answers at the port `SILENT`.
#[rustfmt::skip]
const SERVERS: &[(&str, &str, Option<&str>)] = &[
    ("postgres:SECRET@127.0.0.1:SILENT/postgres?port=PORT", "", None),
    ("postgres:SECRET@127.0.0.1/postgres?port=SILENT&port=PORT", "", None),
    ("postgres:SECRET@127.0.0.1:PORT/postgres?port=SILENT&connect_timeout=2", "", Some("in 2s")),
    ("postgres:SECRET@%2Fmissing:PORT/postgres?host=127.0.0.1", "", None),
    ("postgres:SECRET@127.0.0.1:PORT/postgres?host=/missing", "", Some("cannot connect")),
    ("postgres:SECRET@/postgres?host=/missing,127.0.0.1&port=PORT", "", None),
    ("postgres:SECRET@[127.0.0.1]:PORT/postgres", "", None),
    ("127.0.0.1:PORT?user=postgres&password=SECRET", "", None),
    ("postgres:SECRET@127.0.0.1/postgres?port=PORT,PORT", "", Some("differ in length")),
    ("postgres:SECRET@127.0.0.1:SILENT,127.0.0.1:PORT/postgres?connect_timeout=10", "", None),
    ("postgres@127.0.0.1:PORT/postgres", "SECRET", None),
    ("postgres:@127.0.0.1:PORT/postgres", "SECRET", None),
    ("postgres@127.0.0.1:PORT/postgres", "hunter2", Some("password auth")),
    ("postgres:SECRET@127.0.0.1:PORT/postgres", "hunter2", None),
    ("postgres:hunter2@127.0.0.1:PORT/postgres", "SECRET", Some("password auth")),
];

#[tokio::test]
#[ignore = "needs installed PostgreSQL programs; .ci/run runs it"]
async fn idem_finds_the_server_and_the_password_that_psql_does() {
    let server = TlsCluster::start(&[]).await.unwrap();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let login = server.cluster.url().strip_prefix("postgres://postgres:").unwrap();
    let (secret, port) = login.trim_end_matches("/postgres").split_once("@127.0.0.1:").unwrap();
    let silent_port = silent.local_addr().unwrap().port().to_string();
    for &(url, password, refusal) in SERVERS {
        println!("{url} {password}");
        let fill = |text: &str| {
            text.replace("SILENT", &silent_port).replace("PORT", port).replace("SECRET", secret)
        };
        let aim = |mut command: Command| {
            command.arg(format!("postgres://{}", fill(url))).env_clear();
            command.env("HOME", server.roots()).env("PGPASSWORD", fill(password));
            command
        };
        let mut psql = TlsCluster::psql().unwrap();
        psql.args(["-Xwc", "SELECT"]);
        assert_eq!(aim(psql).finish().status.success(), refusal.is_none());

        let reset = "DROP SCHEMA public CASCADE; CREATE SCHEMA public";
        server.client.batch_execute(reset).await.unwrap();
        let mut migrate = aim(idem(["migrate", "--database"]));
        match refusal {
            None => drop(migrate.text()),
            Some(cause) => assert!(!migrate.refusal(cause).contains("hunter2")),
        }
        let made = "SELECT to_regclass('idem_requests') IS NOT NULL";
        let made: bool = server.client.query_one(made, &[]).await.unwrap().get(0);
        assert_eq!(made, refusal.is_none());
    }
}
