//! Telling the warehouse of each order, at least once.

use anyhow::{Context, Result, ensure};
use idem::store::OutboxStore;
use idem::{Ledger, Message, Relay};
use reqwest::{Client, redirect::Policy};
use url::{Host, Url};

use crate::orders::Order;

pub const TOPIC: &str = "warehouse";

pub fn relay<S: OutboxStore>(ledger: &Ledger<S>, url: &str) -> Result<Relay<S>> {
    let url = Url::parse(url).context("--warehouse is not a URL")?;
    ensure!(url.scheme() == "http", "--warehouse must start with http://; this build has no TLS");
    // A redirect can turn the POST into a GET, whose 200 would pass for a delivery.
    let client = Client::builder().redirect(Policy::none());
    let client = if is_loopback(&url) { client.no_proxy() } else { client }.build()?;

    Ok(Relay::new(ledger).topic(TOPIC, move |message: Message<Order>| {
        let post = client.post(url.clone()).header("Idempotency-Key", message.id);
        async move {
            let response = post.json(&message.body).send().await;
            // The error's text is stored, and a URL can hold a secret.
            let status = response.map_err(reqwest::Error::without_url)?.status();
            if status.is_success() { Ok(()) } else { Err(format!("it answered {status}").into()) }
        }
    }))
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}
