//! Telling a connection to the server itself from one through a pooler.
//!
//! A server gives its client a process id at start-up, for cancelling. A pooler that moves clients
//! between servers mostly makes one up. pgagroal passes on the id of the first server that it lends.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::Client;
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

/// The process id that the client was given. The driver reveals it only in a request to cancel, so
/// this has one written to memory, and sends nothing.
pub(super) async fn process_id(client: &Client) -> Option<i32> {
    let mut request = Vec::new();
    client.cancel_token().cancel_query_raw(Memory(&mut request), NoHandshake).await.ok()?;
    let [id @ .., _, _, _, _] = *request.last_chunk::<8>()?;
    Some(i32::from_be_bytes(id))
}

/// A stand-in for the server, which agrees to TLS, and keeps what it is sent.
struct Memory<'a>(&'a mut Vec<u8>);

impl AsyncRead for Memory<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut &b"S"[..]).poll_read(context, buffer)
    }
}

impl AsyncWrite for Memory<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0).poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl TlsStream for Memory<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

struct NoHandshake;

impl<'a> TlsConnect<Memory<'a>> for NoHandshake {
    type Stream = Memory<'a>;
    type Error = io::Error;
    type Future = std::future::Ready<io::Result<Memory<'a>>>;

    fn connect(self, stream: Memory<'a>) -> Self::Future {
        std::future::ready(Ok(stream))
    }
}
