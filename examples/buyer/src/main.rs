//! A buyer whose replies are lost still orders once, or says that it cannot tell.
//!
//! ```text
//! cargo run -p example-buyer [-- --database <path or postgres:// URL>]
//! ```
//!
//! [`caller`] is the part to copy. The [`story`] uses it on a real shop, over a [`link`] that drops
//! replies. `--database` is the buyer's; the shop always has a temporary file.

mod link;
mod story;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use example_support::Store;
use idem::Ledger;
use idem::http::caller::{Caller, Supplier};

#[derive(serde::Serialize)]
struct Order {
    sku: &'static str,
    quantity: u32,
}

fn caller<S: Store>(
    ledger: &Ledger<S>,
    operation: &str,
    shop: SocketAddr,
) -> anyhow::Result<Caller<S>> {
    // This shop drops old answers but never forgets a key, so a repeat is safe at any time.
    let supplier = Supplier::new(format!("http://{shop}/orders"), Duration::MAX)
        .with_credentials(async |request, _scope| Ok(request.bearer_auth("demo-A7")));
    Ok(Caller::new(ledger, operation, supplier, reqwest::Client::builder())?)
}

fn main() -> ExitCode {
    example_support::run("A buyer whose replies are lost orders once.", story::tell, story::tell)
}
