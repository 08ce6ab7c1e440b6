//! The command line that every example shares.

use tokio::net::TcpSocket;

use crate::harness::{failure, run};

#[test]
fn a_file_that_is_no_database_is_named_and_left_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let (path, text) = (folder.path().join("notes.txt"), "Order more filters.\n".repeat(50));
    std::fs::write(&path, &text).unwrap();

    let output = run(&["--database", path.to_str().unwrap()]);
    let message = failure(&output);
    assert!(message.contains("notes.txt") && message.contains("not a database"), "{message}");
    assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn each_mistake_is_one_line_with_its_cause_and_without_the_password() {
    // Bound and not listening, so the port is ours and refuses connections.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    let url = format!("postgres://shop:s3cret@127.0.0.1:{port}/shop");
    let keywords = format!("host=127.0.0.1 port={port} password=s3cret");

    for (arguments, cause) in [
        (&["--database", &url][..], "refused"),
        (&["--database", &format!("{url}?sslmode=maybe")], "sslmode"),
        (&["--database", &url.replace("postgres", "mysql")], "postgres:// URL"),
        (&["--database", &keywords], "postgres:// URL"),
        (&["--database", ""], "path of a SQLite file"),
        (&["--database", "missing/shop.db"], "missing/shop.db"),
        (&[&url], "--database"),
    ] {
        let output = run(arguments);
        let message = failure(&output);
        assert!(message.contains(cause) && !message.contains("s3cret"), "{message}");
    }
}
