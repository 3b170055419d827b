//! As much HTTP as a read-only page needs: one small request and one response on each connection.

use std::borrow::Cow;
use std::io;

use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub const TEXT: &str = "text/plain; charset=utf-8";

const MAX_HEAD_BYTES: usize = 8 * 1024;
const MAX_HEADERS: usize = 64;
const COMMON_HEADERS: &str = "Allow: GET, HEAD\r\nCache-Control: no-store\r\nConnection: close\r\n\
    X-Content-Type-Options: nosniff\r\nReferrer-Policy: no-referrer\r\n\
    Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'\r\n";

pub struct Head {
    pub path: String,
    pub query: String,
    pub host: Option<String>,
    pub wants_body: bool,
}

impl Head {
    /// Each value that the query has for `name`.
    pub fn parameters(&self, name: &str) -> impl Iterator<Item = String> {
        let pairs = self.query.split('&').filter_map(|pair| pair.split_once('='));
        let values = pairs.filter(move |(key, _)| *key == name).map(|(_, value)| value.replace('+', " "));
        values.map(|value| percent_decode_str(&value).decode_utf8_lossy().into_owned())
    }

    pub fn number(&self, name: &str) -> Option<usize> {
        self.parameters(name).next()?.parse().ok()
    }
}

pub struct Response {
    pub status: &'static str,
    pub content_type: &'static str,
    pub body: Cow<'static, str>,
}

impl Response {
    pub fn ok(content_type: &'static str, body: impl Into<Cow<'static, str>>) -> Response {
        Response { status: "200 OK", content_type, body: body.into() }
    }

    pub fn refusal(status: &'static str, reason: &str) -> Response {
        Response { status, content_type: TEXT, body: format!("{reason}\n").into() }
    }

    pub async fn write(&self, stream: &mut TcpStream, with_body: bool) -> io::Result<()> {
        let Response { status, content_type, body } = self;
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n{COMMON_HEADERS}\r\n",
            body.len()
        );
        stream.write_all(head.as_bytes()).await?;
        if with_body {
            stream.write_all(body.as_bytes()).await?;
        }
        stream.shutdown().await
    }
}

/// Reads a request up to its blank line, or gives the response that refuses it.
pub async fn read_head(stream: &mut TcpStream) -> Result<Head, Response> {
    let mut buffer = vec![0; MAX_HEAD_BYTES];
    let mut filled = 0;
    while filled < buffer.len() {
        match stream.read(&mut buffer[filled..]).await {
            Ok(0) | Err(_) => return Err(Response::refusal("400 Bad Request", "the request was cut short")),
            Ok(count) => filled += count,
        }
        if let Some(head) = parse(&buffer[..filled])? {
            return Ok(head);
        }
    }
    Err(too_large())
}

fn too_large() -> Response {
    let reason = format!("a request may have {MAX_HEADERS} headers and {MAX_HEAD_BYTES} bytes");
    Response::refusal("431 Request Header Fields Too Large", &reason)
}

fn parse(bytes: &[u8]) -> Result<Option<Head>, Response> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(bytes) {
        Ok(httparse::Status::Complete(_)) => {}
        Ok(httparse::Status::Partial) => return Ok(None),
        Err(httparse::Error::TooManyHeaders) => return Err(too_large()),
        Err(error) => return Err(Response::refusal("400 Bad Request", &error.to_string())),
    }
    if !matches!(request.method, Some("GET" | "HEAD")) {
        return Err(Response::refusal("405 Method Not Allowed", "the status page is read-only"));
    }
    let target = request.path.unwrap_or("/");
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let host = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("host"));
    Ok(Some(Head {
        path: path.into(),
        query: query.into(),
        host: host.map(|header| String::from_utf8_lossy(header.value).into()),
        wants_body: request.method == Some("GET"),
    }))
}
