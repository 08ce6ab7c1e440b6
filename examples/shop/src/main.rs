//! Runs the shop until it is told to stop.

use anyhow::{Result, bail};
use clap::Parser;
use example_shop::{Options, Shop};

#[tokio::main]
async fn main() -> Result<()> {
    let options = match Options::try_parse() {
        Ok(options) => options,
        // clap quotes the argument that it refuses.
        Err(error) if error.use_stderr() && Options::may_hold_password(&error.to_string()) => {
            bail!("{} (it is not shown, in case it holds a password); see --help", error.kind())
        }
        Err(error) => error.exit(),
    };
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();

    let stop = stop_signal()?;
    let shop = Shop::start(&options).await?;
    println!("listening on http://{}", shop.address());
    eprintln!("this is a demo: anyone who sends `Authorization: Bearer demo-A7` is account A7");
    if options.warehouse.is_none() {
        eprintln!("follow-ups wait in the database until a shop runs there with --warehouse");
    }
    stop.await;
    shop.stop().await
}

#[cfg(unix)]
fn stop_signal() -> Result<impl Future> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> Result<impl Future> {
    Ok(tokio::signal::ctrl_c())
}
