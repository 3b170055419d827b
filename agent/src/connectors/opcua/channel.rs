//! One connection and its secure channel: a request goes in, and its answer comes out.

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use opcua_client::transport::{
    Connector, RequestRecv, SecureChannelEventLoop, SecureChannelState, StreamConnection, StreamConnector,
    StreamTransport, TransportConfiguration, TransportPollResult,
};
use opcua_client::{AsyncSecureChannel, SessionRetryPolicy};
use opcua_core::comms::tcp_codec::TcpCodec;
use opcua_core::sync::RwLock;
use opcua_core::{RequestMessage, ResponseMessage};
use opcua_crypto::CertificateStore;
use opcua_types::{
    Context, ContextOwned, DateTime, DecodingOptions, DynEncodable, EncodingResult, EndpointDescription,
    Error, FallbackTypeLoader, NamespaceMap, NodeId, RequestHeader, StatusCode, TypeLoader,
    TypeLoaderCollection,
};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::select;
use tokio::time::{sleep, timeout};
use tokio_util::codec::FramedRead;
use tokio_util::io::StreamReader;

use super::Fault;
use super::certificates::Identity;
use super::chunks::{CHUNK_BYTES, Chunks, Ending, Signer};
use super::config::Server;
use crate::link::net;

/// The library renews the channel's keys after three quarters of this.
const KEY_LIFETIME_MS: u32 = 3_600_000;
/// What is left of a chunk beside its headers, padding and signature.
const CHUNK_BODY_BYTES: usize = CHUNK_BYTES - 80;
/// A list in an answer, such as the namespaces, may have one element for so many bytes of `max_message`.
const MESSAGE_BYTES_AN_ELEMENT: usize = 64;
const GOODBYE: Duration = Duration::from_secs(1);

type Transport = StreamTransport<StreamReader<FramedRead<OwnedReadHalf, Chunks>, Bytes>, OwnedWriteHalf>;

/// Sends a request, and gives the answer if it is of the kind that is named.
macro_rules! call {
    ($channel:expr, $kind:ident, $request:expr) => {{
        let request = $request;
        match $channel.exchange(request.into()).await {
            Ok(opcua_core::ResponseMessage::$kind(response)) => Ok(*response),
            Ok(_) => Err(Fault::malformed()),
            Err(fault) => Err(fault),
        }
    }};
}
pub(super) use call;

pub struct Channel {
    channel: AsyncSecureChannel,
    transport: SecureChannelEventLoop<Transport>,
    ending: Arc<OnceLock<Ending>>,
    timeout: Duration,
    /// Names the session in each request, once there is one.
    pub session_token: NodeId,
}

/// What secures a channel.
#[derive(Clone)]
pub struct Keys {
    pub client: Identity,
    pub server: Signer,
}

impl Channel {
    /// It connects to the config's URL, since the one in `endpoint` often has a name that only the server knows.
    pub async fn open(
        server: &Server,
        endpoint: EndpointDescription,
        keys: Option<Keys>,
    ) -> Result<Channel, Fault> {
        let socket = net::connect_tcp(&server.url.host, server.timeout.min(net::CONNECT_TIMEOUT)).await;
        let socket = Mutex::new(Some(socket.map_err(Fault::Other)?));
        let dialled = Dialled { socket, url: server.url.text.clone(), keys, ending: Arc::default() };
        let channel = secure_channel(endpoint, server.max_message_bytes);
        let connected = timeout(server.timeout, channel.connect_no_retry(&dialled)).await;
        let ending = dialled.ending;
        let transport = match connected {
            Ok(Ok(transport)) => transport,
            Ok(Err(error)) => return Err(explain(&ending, error.status())),
            Err(_) => return Err(Fault::Silent(server.timeout)),
        };
        Ok(Channel { channel, transport, ending, timeout: server.timeout, session_token: NodeId::null() })
    }

    pub fn header(&self) -> RequestHeader {
        self.header_for_waiting(Duration::ZERO)
    }

    /// For a request that the server may hold for `wait` before it answers.
    pub fn header_for_waiting(&self, wait: Duration) -> RequestHeader {
        let server_ahead_by = self.channel.encoding_context().read().options().client_offset;
        RequestHeader {
            authentication_token: self.session_token.clone(),
            timestamp: DateTime::now_with_offset(server_ahead_by),
            request_handle: self.channel.request_handle(),
            timeout_hint: (wait + self.timeout).as_millis() as u32,
            ..RequestHeader::default()
        }
    }

    /// If it is cancelled, the answer is discarded when it comes.
    pub async fn exchange(&mut self, request: RequestMessage) -> Result<ResponseMessage, Fault> {
        let patience = Duration::from_millis(request.request_header().timeout_hint.into());
        let response = select! {
            biased;
            // The library's own limit is never reached, since its error looks like a server's.
            response = self.channel.send(request, 2 * patience) => response,
            status = drive(&mut self.transport) => return Err(explain(&self.ending, status)),
            () = sleep(patience) => return Err(Fault::Silent(patience)),
        };
        let response = response.map_err(|error| explain(&self.ending, error.status()))?;
        match response.response_header().service_result {
            status if status.is_bad() => Err(status.into()),
            _ => Ok(response),
        }
    }

    /// Sends a last request, if there is one, and closes. A server that is gone costs little time.
    pub async fn close(mut self, last: Option<RequestMessage>) {
        if let Some(request) = last {
            let _unanswered = timeout(GOODBYE, self.exchange(request)).await;
        }
        let goodbye = async { tokio::join!(self.channel.close_channel(), drive(&mut self.transport)) };
        let _unsent = timeout(GOODBYE, goodbye).await;
    }
}

/// Reads and writes until the connection ends.
async fn drive(transport: &mut SecureChannelEventLoop<Transport>) -> StatusCode {
    loop {
        match transport.poll().await {
            TransportPollResult::Closed(status) if status.is_good() => {
                return StatusCode::BadConnectionClosed;
            }
            TransportPollResult::Closed(status) => return status,
            _ => {}
        }
    }
}

fn explain(ending: &OnceLock<Ending>, status: StatusCode) -> Fault {
    match ending.get() {
        Some(Ending::Violation(cause)) => Fault::Other(cause.to_string()),
        Some(Ending::Error(status, reason)) => {
            tracing::debug!("opcua: the server closed the connection with {status}: {reason}");
            Fault::Refused(*status)
        }
        None => status.into(),
    }
}

fn secure_channel(endpoint: EndpointDescription, max_message_bytes: usize) -> AsyncSecureChannel {
    let max_chunk_count = max_message_bytes.div_ceil(CHUNK_BODY_BYTES);
    let options = DecodingOptions {
        max_message_size: max_message_bytes,
        max_chunk_count,
        max_string_length: max_message_bytes,
        max_byte_string_length: max_message_bytes,
        max_array_length: max_message_bytes / MESSAGE_BYTES_AN_ELEMENT,
        ..DecodingOptions::default()
    };
    let mut loaders = TypeLoaderCollection::new_empty();
    loaders.add_type_loader(KeepAsBytes);
    let sizes = TransportConfiguration {
        send_buffer_size: CHUNK_BYTES,
        recv_buffer_size: CHUNK_BYTES,
        max_message_size: max_message_bytes,
        max_chunk_count,
    };
    // A store with no files: `Dialled` supplies the keys, and the config says whom to trust.
    let store = CertificateStore::new(Path::new("/dev/null"));
    // Otherwise a server's wrong clock would decide when the keys are renewed.
    let ignore_clock_skew = true;
    AsyncSecureChannel::new(
        Arc::new(RwLock::new(store)),
        endpoint.into(),
        SessionRetryPolicy::never(),
        ignore_clock_skew,
        Arc::default(),
        sizes,
        KEY_LIFETIME_MS,
        Arc::new(RwLock::new(ContextOwned::new(NamespaceMap::new(), loaders, options))),
    )
}

/// Leaves notifications and other structures undecoded. The library would decode a whole message at once,
/// into many times its size, and close the connection over one value that it dislikes.
struct KeepAsBytes;

impl TypeLoader for KeepAsBytes {
    fn load_from_binary(
        &self,
        type_id: &NodeId,
        stream: &mut dyn Read,
        context: &Context,
        length: Option<usize>,
    ) -> Option<EncodingResult<Box<dyn DynEncodable>>> {
        // The library allocates this length unchecked. It lets a message have one chunk more than the limit.
        let most_bytes = (context.options().max_chunk_count + 1) * CHUNK_BYTES;
        let length = length.filter(|length| *length <= most_bytes);
        FallbackTypeLoader.load_from_binary(type_id, stream, context, length)
    }
}

/// A socket that is connected already, for the library to use once.
struct Dialled {
    socket: Mutex<Option<TcpStream>>,
    url: String,
    keys: Option<Keys>,
    ending: Arc<OnceLock<Ending>>,
}

impl Connector for Dialled {
    type Transport = Transport;

    async fn connect(
        &self,
        state: Arc<SecureChannelState>,
        requests: RequestRecv,
        sizes: TransportConfiguration,
    ) -> Result<Transport, Error> {
        if let Some(Keys { client, .. }) = &self.keys {
            let mut channel = state.secure_channel().write();
            channel.set_cert(Some(client.certificate.clone()));
            channel.set_private_key(Some(client.key.clone()));
        }
        let hand_over = async |url: String, options: DecodingOptions| {
            let socket = self.socket.lock().ok().and_then(|mut socket| socket.take());
            let (reader, writer) = socket.expect("a channel connects once").into_split();
            let signer = self.keys.as_ref().map(|keys| keys.server.clone());
            let checked = FramedRead::new(reader, Chunks { signer, ending: self.ending.clone() });
            let messages = FramedRead::new(StreamReader::new(checked), TcpCodec::new(options));
            Ok(StreamConnection::new(messages, writer, url))
        };
        StreamConnector::new(hand_over, self.url.clone()).connect(state, requests, sizes).await
    }

    fn default_endpoint(&self) -> EndpointDescription {
        self.url.as_str().into()
    }
}
