//! Reaching a server, for any protocol: TCP, TLS, the words for their failures, and backing off.

mod backoff;
mod socket;
mod tls;

use std::time::Duration;
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::client::TlsStream;
use weir_engine::units::{KIB, format_duration};

pub use self::backoff::{Backoff, sleep_until};
use self::socket::Socket;
use super::peer::{Host, Tls};

/// For each step of making a connection. Satellite and congested mobile links need this long.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

pub trait Transport: AsyncRead + AsyncWrite + Unpin {
    fn socket(&mut self) -> &mut Socket;
}

impl Transport for Socket {
    fn socket(&mut self) -> &mut Socket {
        self
    }
}

impl Transport for TlsStream<Socket> {
    fn socket(&mut self) -> &mut Socket {
        self.get_mut().0
    }
}

/// The most that a connection holds below the protocol: a name lookup's thread, and for TLS its
/// buffers and the trusted authorities.
pub fn memory_bytes(tls: Option<&Tls>) -> u64 {
    64 * KIB
        + match tls {
            None => 0,
            Some(Tls { ca_file: Some(_), .. }) => 512 * KIB,
            Some(_) => 1280 * KIB,
        }
}

pub async fn connect_tcp(host: &Host, patience: Duration) -> Result<TcpStream, String> {
    let connect = async {
        let found = tokio::net::lookup_host((host.name.as_str(), host.port)).await;
        let addresses: Vec<_> =
            found.map_err(|error| format!("cannot look up {}: {error}", host.name))?.collect();
        let mut cause = "it has no address".to_string();
        // One dead address, often IPv6, must not use up the time of the others.
        let share = patience / addresses.len().clamp(1, 4) as u32;
        for address in addresses {
            match timeout(share, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => {
                    return stream.set_nodelay(true).map(|()| stream).map_err(|error| explain(&error));
                }
                Ok(Err(error)) => cause = explain(&error),
                Err(_) => cause = format!("timeout after {}", format_duration(share)),
            }
        }
        Err(format!("cannot connect to {host}: {cause}"))
    };
    timeout(patience + CONNECT_TIMEOUT, connect)
        .await
        .unwrap_or(Err(format!("cannot connect to {host}: timeout")))
}

pub async fn connect(host: &Host, tls: Option<&Tls>) -> Result<Box<dyn Transport>, String> {
    let socket = Socket::new(connect_tcp(host, CONNECT_TIMEOUT).await?);
    let Some(tls) = tls else { return Ok(Box::new(socket)) };
    match timeout(CONNECT_TIMEOUT, tls::handshake(socket, host, tls)).await {
        Ok(stream) => Ok(Box::new(stream?)),
        Err(_) => Err(format!("timeout in the TLS handshake with {host}")),
    }
}

/// The words for [`Error::Closed`].
pub const CLOSED: &str = "the other end closed the connection";

/// A failure to read or write.
#[derive(Debug)]
pub enum Error {
    Closed,
    /// A sentence that names the cause.
    Other(String),
}

impl From<&io::Error> for Error {
    fn from(error: &io::Error) -> Error {
        use io::ErrorKind::*;
        if let Some(error) = error.get_ref().and_then(|inner| inner.downcast_ref()) {
            return Error::Other(tls::explain(error));
        }
        match error.kind() {
            UnexpectedEof | ConnectionReset | ConnectionAborted | BrokenPipe => Error::Closed,
            ConnectionRefused => Error::Other("connection refused".into()),
            _ => Error::Other(error.to_string()),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Error::Closed => f.write_str(CLOSED),
            Error::Other(cause) => f.write_str(cause),
        }
    }
}

/// Words a failure to connect, read or write.
pub fn explain(error: &io::Error) -> String {
    Error::from(error).to_string()
}
