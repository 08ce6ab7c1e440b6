//! `console`: the web console by itself, behind a random token.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, COOKIE, HOST, SET_COOKIE};
use axum::http::{StatusCode, uri::Authority};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Redirect, Response};
use idem::console::{Console, Operator, Role};
use idem::{Ledger, store::HistoryStore};
use serde_json::json;
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;

use crate::arguments::{self, login_name};
use crate::output::Output;

pub async fn serve(
    ledger: &Ledger<impl HistoryStore>,
    arguments::Console { listen, read_only }: arguments::Console,
    output: &Output,
) -> Result<()> {
    let listener =
        TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    let gate = Gate::new(listener.local_addr()?)?;
    if !listen.ip().is_loopback() {
        output.note("warning: there is no TLS, so anyone on this network can read the token");
    }
    let url = gate.url();
    let (name, role) = (login_name(), if read_only { Role::Viewer } else { Role::Operator });
    let console = Console::new(ledger, move |_| Some(Operator::new(name.clone(), role)));
    let app =
        Router::new().fallback_service(console).layer(from_fn_with_state(Arc::new(gate), admit));
    output.answer(&json!({ "url": url }), &url)?;
    Ok(axum::serve(listener, app).await?)
}

struct Gate {
    address: SocketAddr,
    token: String,
    /// Its name has the port, since a browser shares a host's cookies between ports.
    cookie: String,
}

impl Gate {
    fn new(address: SocketAddr) -> Result<Self> {
        let mut random = [0; 32];
        getrandom::fill(&mut random).map_err(|error| anyhow!("cannot make a token: {error}"))?;
        let cookie = format!("idem_console_{}", address.port());
        Ok(Self { address, token: hex::encode(random), cookie })
    }

    fn url(&self) -> String {
        let ip = match self.address.ip() {
            IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(ip) if ip.is_unspecified() => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        format!("http://{}/?token={}", SocketAddr::new(ip, self.address.port()), self.token)
    }

    /// Any site can point a name at this address, so only the address itself counts. The port may
    /// differ, as it does through a tunnel.
    fn is_host(&self, request: &Request) -> bool {
        let host = request.headers().get(HOST);
        let host = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let ip = host.and_then(|it| it.host().trim_matches(['[', ']']).parse::<IpAddr>().ok());
        ip.is_some_and(|ip| ip == self.address.ip() || self.address.ip().is_unspecified())
    }

    /// Whether one of the `name=value` pairs in `text` gives the token under this name.
    fn has_token(&self, text: &[u8], separator: u8, name: &str) -> bool {
        let pairs = text.split(|byte| *byte == separator).map(<[u8]>::trim_ascii);
        let mut values =
            pairs.filter_map(|it| it.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        values.any(|value| value.ct_eq(self.token.as_bytes()).into())
    }
}

async fn admit(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let no_store = [(CACHE_CONTROL, "no-store")];
    let advice = "Open the URL that `idem console` printed, with its address and its token.\n";
    if !gate.is_host(&request) {
        return (StatusCode::FORBIDDEN, no_store, advice).into_response();
    }
    if gate.has_token(request.uri().query().unwrap_or_default().as_bytes(), b'&', "token") {
        // With SameSite=Strict, a browser would not send the cookie after the redirect if the URL
        // was followed from another page.
        let cookie = format!("{}={}; Path=/; HttpOnly; SameSite=Lax", gate.cookie, gate.token);
        return (no_store, [(SET_COOKIE, cookie)], Redirect::to("/")).into_response();
    }
    let cookies = request.headers().get_all(COOKIE);
    if !cookies.iter().any(|cookies| gate.has_token(cookies.as_bytes(), b';', &gate.cookie)) {
        return (StatusCode::UNAUTHORIZED, no_store, advice).into_response();
    }
    next.run(request).await
}
