//! Databases that cannot be reached, and the passwords in their names.

use std::net::TcpListener;

use idem_test_servers::TestDatabase;

use crate::run::{Run, idem};

/// It accepts connections, and never answers.
fn silent_server() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

#[test]
fn no_message_shows_a_password_wherever_it_was_typed() {
    let (_server, host) = silent_server();
    let folder = tempfile::tempdir().unwrap();
    for (database, cause) in [
        ("postgres://u:hunter2/shop".into(), "port"),
        (format!("postgres://u:p@hunter2@{host}/shop"), "%40"),
        (format!("postgres://u@{host}/shop?password=p&hunter2=x"), "unknown option"),
        (format!("postgres://u@{host}/shop?passfile=hunter2"), "option passfile"),
        (format!("postgres://u@{host}/shop?require_auth=hunter2"), "option require_auth"),
        (format!("postgres://u@{host}/shop?port=hunter2"), "`port`"),
        (format!("postgres://u@{host}/shop?hostaddr=hunter2"), "`hostaddr`"),
        ("postgres://u:hunter2@/shop".into(), "no host"),
        (format!("postgres://u@{host}/shop&password=hunter2"), "run into"),
        (format!("postgres://u:hunter2@{host}/shop?sslmode=hunter2"), "sslmode"),
        (format!("mysql://u:hunter2@{host}/shop"), "postgres://"),
        (format!("postgres:/u:hunter2@{host}/shop"), "postgres://"),
        (format!("u:hunter2@{host}"), "postgres://"),
        ("host=127.0.0.1 password=hunter2".into(), "postgres://"),
    ] {
        let database: &str = &database;
        for (arguments, cause) in [
            (&["stats", "--database", database][..], cause),
            (&["migrate", "--create", "--database", database], cause),
            (&[database, "stats"], "unrecognized subcommand"),
            (&["stats", database], "unexpected argument"),
            (&["schema", database], "invalid value"),
            (&["fingerprint", database], "cannot read"),
        ] {
            let message = idem(arguments.to_vec()).current_dir(&folder).refusal(cause);
            assert!(!message.contains("hunter2"), "{message}");
        }
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);

    for arguments in [&["--help"][..], &["lookup", "--help"], &["completions", "zsh"]] {
        let url = format!("postgres://u:hunter2@{host}/shop");
        let text = idem(arguments.to_vec()).env("DATABASE_URL", url).text();
        assert!(text.contains("--database") && !text.contains("hunter2"), "{text}");
    }
}

#[tokio::test]
async fn a_refused_connection_gives_the_reason_of_the_server() {
    let server = TestDatabase::new().await;
    let separator = if server.url().contains('?') { '&' } else { '?' };
    let url = format!("{}{separator}user=nobody_here&password=hunter2", server.url());
    let message = idem(["stats", "--database", &url]).refusal("nobody_here");
    assert!(!message.contains("hunter2"), "{message}");
}

#[test]
fn a_silent_server_is_given_up_on() {
    let (_server, host) = silent_server();
    for (option, cause) in [("", "did not answer in 5s"), ("?connect_timeout=1", "cannot connect")]
    {
        let url = format!("postgres://u:hunter2@{host}/shop{option}");
        let message = idem(["migrate", "--database", &url]).refusal(cause);
        assert!(!message.contains("hunter2"), "{message}");
    }
}
