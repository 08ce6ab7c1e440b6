//! Runs the shop until it is told to stop.

use anyhow::Result;
use clap::Parser;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use example_shop::{Options, Shop};

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::try_parse().unwrap_or_else(|error| exit_with(error));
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

/// clap quotes the argument that it refuses, which may be a URL that has lost its `--database`.
fn exit_with(mut error: clap::Error) -> ! {
    let unknown = error.kind() == ErrorKind::UnknownArgument;
    let quoted = if unknown { ContextKind::InvalidArg } else { ContextKind::InvalidValue };
    error.insert(quoted, ContextValue::String("(not shown)".into()));
    error.exit()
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
