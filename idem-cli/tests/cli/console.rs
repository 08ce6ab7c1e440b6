//! `console`, on loopback.

use std::process::Stdio;

use reqwest::{Client, RequestBuilder, Response, Url, redirect::Policy};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::cli::{Cli, Order};
use crate::run::Run;

on_both!(only_the_token_at_the_address_gets_in_and_acts_under_the_login_name);

const REQUEST: &str = "?page=request&account=A7&operation=buy&key=K1";
const VOID: &str = "?page=act&do=void&account=A7&operation=buy&key=K2";

struct Served {
    _child: Child,
    client: Client,
    url: Url,
    cookie: String,
}

impl Served {
    async fn start(cli: &Cli, arguments: &str) -> Self {
        let mut command = Command::from(cli.idem(arguments));
        let mut child = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await;
        let url = Url::parse(&line.unwrap().unwrap()).unwrap();
        assert_eq!(url.host_str(), Some("127.0.0.1"));
        let client = Client::builder().no_proxy().redirect(Policy::none()).build().unwrap();

        let entry = send(client.get(url.clone()), 303).await;
        assert_eq!(entry.headers()["location"], "/");
        let cookie = entry.headers()["set-cookie"].to_str().unwrap();
        let (cookie, rules) = cookie.split_once(';').unwrap();
        assert!(rules.contains("HttpOnly") && rules.contains("SameSite"), "{rules}");
        assert!(cookie.starts_with(&format!("idem_console_{}=", url.port().unwrap())), "{cookie}");
        Self { _child: child, cookie: cookie.into(), client, url }
    }

    fn get(&self, page: &str) -> RequestBuilder {
        self.client.get(self.url.join(page).unwrap())
    }

    fn void(&self) -> RequestBuilder {
        self.client.post(self.url.join(VOID).unwrap()).body("once=form&why=phoned")
    }
}

async fn send(request: RequestBuilder, status: u16) -> Response {
    let response = request.send().await.unwrap();
    assert_eq!(response.status(), status);
    assert_eq!(response.headers()["cache-control"], "no-store");
    response
}

async fn only_the_token_at_the_address_gets_in_and_acts_under_the_login_name(cli: Cli) {
    cli.place([Order { result: "\"secret\"", ..Order::new("K1") }]).await;
    let (full, viewing) =
        tokio::join!(Served::start(&cli, "console"), Served::start(&cli, "console --read-only"));
    // A browser sends the cookies of both to each.
    let cookies = format!("{}; {}", viewing.cookie, full.cookie);
    for (served, shows) in [(&full, true), (&viewing, false)] {
        let page = send(served.get(REQUEST).header("cookie", &cookies), 200).await;
        assert_eq!(page.text().await.unwrap().contains("secret"), shows);
    }

    let cut = &full.cookie[..full.cookie.len() - 1];
    for stranger in [
        full.get("/"),
        full.get("?token="),
        full.get(&format!("?{}", viewing.url.query().unwrap())),
        full.get(REQUEST).header("cookie", &viewing.cookie),
        full.get(REQUEST).header("cookie", cut),
        full.void(),
    ] {
        send(stranger, 401).await;
    }
    for host in ["shop.test", "127.0.0.1.shop.test"] {
        let host = format!("{host}:{}", full.url.port().unwrap());
        send(full.get("").header("cookie", &cookies).header("host", host), 403).await;
    }
    let other_port = viewing.url.origin().ascii_serialization();
    send(full.void().header("cookie", &cookies).header("origin", other_port), 403).await;
    send(viewing.void().header("cookie", &cookies), 403).await;
    assert_eq!(cli.rows().await, ["K1 completed+"]);

    send(full.void().header("cookie", &cookies), 200).await;
    assert_eq!(cli.rows().await, ["K1 completed+", "K2 voided"]);
    let login = whoami::username().unwrap_or("unknown".into());
    assert_eq!(cli.idem("actions --json").json()["actions"][0]["by"], login);

    let taken = format!("console --listen 127.0.0.1:{}", full.url.port().unwrap());
    cli.idem(&taken).refusal("cannot listen");
}
