//! HTTP/1.1 POSTs through hyper, over the connection code that MQTT uses, so both have the same TLS
//! settings and errors.

use std::error::Error as _;
use std::io::{self, Write};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;
use weir_engine::diagnostic::abridged;
use weir_engine::units::format_duration;

use super::config::HttpTarget;
use super::secrets::Secrets;
use crate::link::net;
use crate::link::peer::Secret;

/// For a reply's head, and again for its body.
const MAX_REPLY_BYTES: usize = 32 << 10;
/// Once the status is known, how long the body may take. It only serves messages and keep-alive.
const BODY_TIMEOUT: Duration = Duration::from_secs(2);

type Post = Request<Full<Bytes>>;

pub struct Reply {
    pub status: u16,
    pub retry_after: Duration,
    /// The start of the body, without our secrets.
    pub excerpt: String,
}

struct Connection {
    sender: SendRequest<Full<Bytes>>,
    /// The task that reads and writes.
    driver: JoinHandle<hyper::Result<()>>,
}

impl Connection {
    async fn open(target: &HttpTarget) -> Result<Connection, String> {
        let stream = net::connect(&target.host, target.tls.as_ref()).await?;
        // Small servers are picky about requests and careless with replies. To fail on a reply that
        // says 200 would be to send its rows for ever.
        let handshake = Builder::new()
            .title_case_headers(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .max_buf_size(MAX_REPLY_BYTES)
            .handshake(TokioIo::new(stream));
        let (sender, driver) = handshake.await.map_err(|error| explain(&error))?;
        Ok(Connection { sender, driver: spawn_local(driver) })
    }

    /// Reads the body into `text`, and says whether the connection can then take another request.
    async fn finish(&mut self, mut body: Incoming, text: &mut Vec<u8>) -> bool {
        while let Some(frame) = body.frame().await {
            let Ok(frame) = frame else { return false };
            if let Some(data) = frame.data_ref() {
                text.extend_from_slice(data);
            }
            if text.len() >= MAX_REPLY_BYTES {
                return false;
            }
        }
        self.sender.ready().await.is_ok()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

pub struct Client<'a> {
    target: &'a HttpTarget,
    idle: Option<Connection>,
}

impl<'a> Client<'a> {
    pub fn new(target: &'a HttpTarget) -> Self {
        Client { target, idle: None }
    }

    pub async fn post(&mut self, body: &[u8]) -> Result<Reply, String> {
        let mut secrets = Secrets::default();
        let request = self.request(body, &mut secrets)?;
        let (mut connection, response) = self.send(request).await?;
        let (head, body) = response.into_parts();
        let mut text = Vec::new();
        if timeout(BODY_TIMEOUT, connection.finish(body, &mut text)).await == Ok(true) {
            self.idle = Some(connection);
        }
        let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or("");
        Ok(Reply {
            status: head.status.as_u16(),
            retry_after: retry_after(header(header::RETRY_AFTER), header(header::DATE)).unwrap_or_default(),
            excerpt: abridged(secrets.hide_in(&String::from_utf8_lossy(&text)).trim(), 200),
        })
    }

    async fn send(&mut self, request: Post) -> Result<(Connection, Response<Incoming>), String> {
        let patience = self.target.timeout;
        let no_reply = |_| format!("timeout: no reply in {}", format_duration(patience));
        // A server may close an idle connection at any time, so a failure there earns a new one.
        if let Some(mut connection) = self.idle.take() {
            let reply = connection.sender.send_request(request.clone());
            if let Ok(response) = timeout(patience, reply).await.map_err(no_reply)? {
                return Ok((connection, response));
            }
        }
        let mut connection = Connection::open(self.target).await?;
        let reply = connection.sender.send_request(request);
        match timeout(patience, reply).await.map_err(no_reply)? {
            Ok(response) => Ok((connection, response)),
            // The connection failed before it took the request, and only its task knows why.
            Err(error) if error.is_canceled() => match timeout(BODY_TIMEOUT, &mut connection.driver).await {
                Ok(Ok(Err(cause))) => Err(explain(&cause)),
                _ => Err(explain(&error)),
            },
            Err(error) => Err(explain(&error)),
        }
    }

    /// Notes the secrets that go into it, since a server may quote them.
    fn request(&self, body: &[u8], secrets: &mut Secrets) -> Result<Post, String> {
        let body =
            if self.target.gzip { gzip(body).map_err(|error| error.to_string())? } else { body.into() };
        let mut request = Request::post(self.target.path.reveal()?)
            .body(Full::from(body))
            .map_err(|error| format!("cannot use `url`: {error}"))?;
        secrets.add_url(request.uri().path(), request.uri().query().unwrap_or(""));
        *request.headers_mut() = self.headers(secrets)?;
        Ok(request)
    }

    fn headers(&self, secrets: &mut Secrets) -> Result<HeaderMap, String> {
        let target = self.target;
        let default_port = if target.tls.is_some() { ":443" } else { ":80" };
        let mut all = vec![
            ("Host", target.host.to_string().trim_end_matches(default_port).to_string()),
            ("User-Agent", concat!("weir/", env!("CARGO_PKG_VERSION")).into()),
            ("Content-Type", target.encoding.encoder.content_type().into()),
        ];
        if target.gzip {
            all.push(("Content-Encoding", "gzip".into()));
        }
        if let Some(login) = &target.login {
            let password = login.password.as_ref().map(Secret::reveal).transpose()?.unwrap_or_default();
            let token = BASE64_STANDARD.encode(format!("{}:{password}", login.username.reveal()?));
            all.push(("Authorization", format!("Basic {token}")));
            secrets.add(&password);
            secrets.add(&token);
        }
        all.retain(|(name, _)| !target.headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name)));
        for (name, secret) in &target.headers {
            let value = secret.reveal()?;
            secrets.add_header(name, &value, matches!(secret, Secret::InFile(_)));
            all.push((name, value));
        }
        let mut headers = HeaderMap::new();
        for (name, value) in all {
            let (Ok(key), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
                return Err(format!("the value for the header {name} must be one line"));
            };
            headers.append(key, value);
        }
        Ok(headers)
    }
}

fn explain(error: &hyper::Error) -> String {
    if let Some(error) = error.source().and_then(|source| source.downcast_ref()) {
        net::explain(error)
    } else if error.is_incomplete_message() || error.is_canceled() {
        net::Error::Closed.to_string()
    } else {
        format!("the reply is not HTTP that we can read ({error}); does the server want https://?")
    }
}

fn gzip(body: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(body)?;
    encoder.finish()
}

/// A date is measured against the server's own, where it gives one: our clock may be wrong.
fn retry_after(value: &str, server_date: &str) -> Option<Duration> {
    let date = |text| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
    let until_date = || {
        date(value)?.duration_since(date(server_date).unwrap_or_else(jiff::Timestamp::now)).try_into().ok()
    };
    value.parse().map(Duration::from_secs).ok().or_else(until_date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let date = "Sun, 06 Nov 1994 08:49:37 GMT";
        assert_eq!(retry_after("7", date), Some(Duration::from_secs(7)));
        assert_eq!(retry_after("Sun, 06 Nov 1994 08:50:07 GMT", date), Some(Duration::from_secs(30)));
        assert_eq!(retry_after(date, ""), None);
    }
}
