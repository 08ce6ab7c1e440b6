//! A bad network: every request reaches the shop, and no reply comes back.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, copy};
use tokio::net::{TcpListener, TcpStream};

/// The address of a link to `shop`, which lasts as long as the runtime.
pub async fn dropping_replies(shop: SocketAddr) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((buyer, _)) = listener.accept().await {
            tokio::spawn(carry(buyer, shop));
        }
    });
    Ok(address)
}

/// Hangs up at the reply's first byte, when the shop has committed.
async fn carry(mut buyer: TcpStream, shop: SocketAddr) -> io::Result<()> {
    let (mut reply, mut request) = TcpStream::connect(shop).await?.into_split();
    tokio::select! { _ = copy(&mut buyer, &mut request) => {}, _ = reply.read_u8() => {} }
    Ok(())
}
