//! A TCP socket that can be left alone for a while.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

/// A socket that the runtime watches wakes the thread for each segment, even if nobody reads it,
/// and waking costs more than all else that is done with a message.
pub struct Socket {
    watched: Option<TcpStream>,
    parked: Option<std::net::TcpStream>,
}

impl Socket {
    pub fn new(stream: TcpStream) -> Socket {
        Socket { watched: Some(stream), parked: None }
    }

    /// Lets input gather unnoticed until the next read or write.
    pub fn park(&mut self) {
        if let Some(stream) = self.watched.take() {
            self.parked = stream.into_std().ok();
        }
    }

    fn watched(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        if let Some(stream) = self.parked.take() {
            self.watched = Some(TcpStream::from_std(stream)?);
        }
        self.watched.as_mut().map(Pin::new).ok_or(io::ErrorKind::NotConnected.into())
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.watched()?.poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.watched()?.poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.watched()?.poll_shutdown(context)
    }
}
