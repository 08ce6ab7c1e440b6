//! However a test process ends, its server goes with it.

use std::process::Command;

use idem_test_servers::until;

use crate::child::TestProcess;
use crate::connect;

#[tokio::test]
async fn nothing_is_left_after_a_normal_exit() {
    nothing_is_left_after(TestProcess::finish).await;
}

#[tokio::test]
async fn nothing_is_left_after_ctrl_c() {
    nothing_is_left_after(|process| process.signal("INT")).await;
}

#[tokio::test]
async fn nothing_is_left_after_kill_9() {
    nothing_is_left_after(|process| process.signal("KILL")).await;
}

async fn nothing_is_left_after(end: impl FnOnce(&mut TestProcess)) {
    let mut process = TestProcess::spawn(&[]);
    let mut url = url::Url::parse(&process.url().unwrap()).unwrap();
    url.set_path("postgres");
    let client = connect(url.as_str()).await.unwrap();
    // A server without a folder is a container.
    let container = (!process.has_files()).then(|| container_on(url.port().unwrap()));

    end(&mut process);

    until("the server has stopped", async || client.is_closed()).await;
    until("its folder is gone", async || !process.has_files()).await;
    if let Some(id) = container {
        let filter = format!("id={id}");
        let gone = async || docker(&["ps", "--all", "--quiet", "--filter", &filter]).is_empty();
        until("its container is gone", gone).await;
    }
    assert!(connect(url.as_str()).await.is_err());
}

fn container_on(port: u16) -> String {
    let running = docker(&["ps", "--format", "{{.ID}} {{.Ports}}"]);
    let on_loopback_only = format!(" 127.0.0.1:{port}->5432/tcp");
    let id = running.lines().find_map(|line| line.strip_suffix(&on_loopback_only));
    id.unwrap_or_else(|| panic!("no{on_loopback_only} in: {running}")).to_owned()
}

fn docker(arguments: &[&str]) -> String {
    let output = Command::new("docker").args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}
