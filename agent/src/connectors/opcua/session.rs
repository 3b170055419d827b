//! Choosing an endpoint, trusting the server, logging in, and reading attributes.

use opcua_crypto::{SecurityPolicy, X509, random};
use opcua_types::{
    ActivateSessionRequest, AnonymousIdentityToken, ApplicationDescription, ApplicationType, ByteString,
    CloseSessionRequest, CreateSessionRequest, CreateSessionResponse, DataValue, EndpointDescription,
    ExtensionObject, GetEndpointsRequest, MessageSecurityMode, NodeId, ReadRequest, ReadValueId,
    SignatureData, StatusCode, TimestampsToReturn, UserNameIdentityToken, UserTokenPolicy, UserTokenType,
    VariableId, Variant,
};

use super::Fault;
use super::certificates::{self, Fingerprint, Identity};
use super::channel::{Channel, Keys, call};
use super::chunks::Signer;
use super::config::{MODES, POLICIES, Server};
use crate::link::peer::Login;

/// How long a server keeps the session of a client that has vanished. A PLC has room for few.
const SESSION_TIMEOUT_MS: f64 = 60_000.0;
const NONCE_BYTES: usize = 32;
/// The operations in one request, unless the server allows fewer.
const MOST_OPERATIONS: usize = 250;

pub struct Session {
    pub(super) channel: Channel,
}

/// One way to connect that a server offers.
pub struct Offer(EndpointDescription);

impl Offer {
    /// Asks over a connection of its own, with no security, as the standard has it.
    pub async fn all_of(server: &Server) -> Result<Vec<Offer>, Fault> {
        let mut channel = Channel::open(server, server.url.text.as_str().into(), None).await?;
        let request = GetEndpointsRequest {
            request_header: channel.header(),
            endpoint_url: server.url.text.as_str().into(),
            ..Default::default()
        };
        let endpoints = call!(channel, GetEndpoints, request)?.endpoints.unwrap_or_default();
        channel.close(None).await;
        let is_tcp = |endpoint: &EndpointDescription| !endpoint.endpoint_url.as_ref().starts_with("http");
        Ok(endpoints.into_iter().filter(is_tcp).map(Offer).collect())
    }

    pub fn policy(&self) -> SecurityPolicy {
        SecurityPolicy::from_uri(self.0.security_policy_uri.as_ref())
    }

    /// In the words of a config.
    pub fn security(&self) -> String {
        let Some((policy, _)) = POLICIES.iter().find(|(_, policy)| *policy == self.policy()) else {
            let name = self.0.security_policy_uri.as_ref().rsplit('#').next().unwrap_or_default();
            return format!("{name} (not supported)");
        };
        match MODES.iter().find(|(_, mode)| *mode == self.0.security_mode) {
            Some((mode, _)) => format!("{policy} ({mode})"),
            None => policy.to_string(),
        }
    }

    /// In DER.
    pub fn certificate(&self) -> Option<&[u8]> {
        certificates::first_of_chain(self.0.server_certificate.as_ref())
    }

    fn trusted_certificate(&self, server: &Server) -> Result<&[u8], Fault> {
        let certificate = self.certificate().ok_or(Fault::Other("the server has no certificate".into()))?;
        let fingerprint = Fingerprint::of(certificate);
        if !server.trusted.contains(&fingerprint) {
            return Err(Fault::Untrusted(fingerprint.to_string()));
        }
        Ok(certificate)
    }

    fn token_policies(&self, kind: UserTokenType) -> impl Iterator<Item = &UserTokenPolicy> {
        self.0.user_identity_tokens.iter().flatten().filter(move |policy| policy.token_type == kind)
    }
}

impl Session {
    pub async fn open(server: &Server) -> Result<Session, Fault> {
        // First, so that the certificate is there to be installed while the server is still being set up.
        let identity = load_identity(server).await?;
        let offer = choose(server, Offer::all_of(server).await?)?;
        let keys = match identity {
            Some(client) => Some(Keys { client, server: trusted_signer(server, &offer)? }),
            None => None,
        };
        let mut endpoint = offer.0.clone();
        endpoint.server_certificate =
            keys.as_ref().map(|keys| (&keys.server.certificate).into()).unwrap_or_default();
        let advised = |fault| advise(fault, server);
        let channel = Channel::open(server, endpoint, keys.clone()).await.map_err(advised)?;
        let mut session = Session { channel };
        match session.log_in(server, &offer, keys.as_ref()).await {
            Ok(()) => Ok(session),
            Err(fault) => {
                session.close().await;
                Err(advised(fault))
            }
        }
    }

    async fn log_in(&mut self, server: &Server, offer: &Offer, keys: Option<&Keys>) -> Result<(), Fault> {
        let nonce = random::byte_string(NONCE_BYTES);
        let created = self.create(server, keys.map(|keys| &keys.client), &nonce).await?;
        self.channel.session_token = created.authentication_token;
        let mut client_signature = SignatureData::null();
        if let Some(Keys { client, server: Signer { certificate, .. } }) = keys {
            let certificate = ByteString::from(certificate);
            let policy = server.policy;
            let signer = X509::from_byte_string(&certificate)?;
            let proof = &created.server_signature;
            opcua_crypto::verify_signature_data(proof, policy, &signer, &client.certificate, nonce.as_ref())
                .map_err(|_| {
                    Fault::Other("the server did not prove that it has its certificate's key".into())
                })?;
            client_signature = opcua_crypto::create_signature_data(
                &client.key,
                policy,
                &certificate,
                &created.server_nonce,
            )?;
        }
        let user_identity_token = match &server.login {
            Some(login) => user_token(login, server, offer, &created.server_nonce)?,
            None => anonymous_token(offer)?,
        };
        let request = ActivateSessionRequest {
            request_header: self.channel.header(),
            client_signature,
            user_identity_token,
            ..Default::default()
        };
        call!(self.channel, ActivateSession, request).map(drop)
    }

    async fn create(
        &mut self,
        server: &Server,
        client: Option<&Identity>,
        nonce: &ByteString,
    ) -> Result<CreateSessionResponse, Fault> {
        let name = format!("weir on {}", server.gateway);
        let application_uri = match client {
            Some(client) => client.application_uri.clone(),
            None => certificates::application_uri(&server.gateway),
        };
        let request = CreateSessionRequest {
            request_header: self.channel.header(),
            client_description: ApplicationDescription {
                application_uri: application_uri.into(),
                product_uri: "urn:weir".into(),
                application_name: name.as_str().into(),
                application_type: ApplicationType::Client,
                ..Default::default()
            },
            endpoint_url: server.url.text.as_str().into(),
            session_name: name.into(),
            client_nonce: nonce.clone(),
            client_certificate: client.map(|client| client.certificate.as_byte_string()).unwrap_or_default(),
            requested_session_timeout: SESSION_TIMEOUT_MS,
            max_response_message_size: server.max_message_bytes as u32,
            ..Default::default()
        };
        call!(self.channel, CreateSession, request)
    }

    /// Frees what the server holds for it, if the server still listens.
    pub async fn close(self) {
        let request =
            CloseSessionRequest { request_header: self.channel.header(), delete_subscriptions: true };
        let exists = !self.channel.session_token.is_null();
        self.channel.close(exists.then(|| request.into())).await;
    }

    /// The values of these nodes, in their order.
    pub(super) async fn read(&mut self, nodes: Vec<NodeId>) -> Result<Vec<DataValue>, Fault> {
        let count = nodes.len();
        let request = ReadRequest {
            request_header: self.channel.header(),
            max_age: 0.0,
            timestamps_to_return: TimestampsToReturn::Neither,
            nodes_to_read: Some(nodes.into_iter().map(ReadValueId::from).collect()),
        };
        let results = call!(self.channel, Read, request)?.results;
        results.filter(|results| results.len() == count).ok_or_else(Fault::malformed)
    }

    /// The URIs, by their indexes.
    pub(super) async fn namespaces(&mut self) -> Result<Vec<String>, Fault> {
        let DataValue { value, status, .. } =
            self.read(vec![VariableId::Server_NamespaceArray.into()]).await?.remove(0);
        let Some(Variant::Array(array)) = value else {
            return Err(Fault::Refused(status.unwrap_or(StatusCode::BadNoData)));
        };
        let uri = |value: Variant| match value {
            Variant::String(uri) => uri.as_ref().to_owned(),
            _ => String::new(),
        };
        Ok(array.values.into_iter().map(uri).collect())
    }

    /// How many operations to put in a request, given the one of the server's OperationLimits that applies.
    pub(super) async fn batch_size(&mut self, limit: VariableId) -> Result<usize, Fault> {
        match self.read(vec![limit.into()]).await?.remove(0).value {
            Some(Variant::UInt32(limit @ 1..)) => Ok(MOST_OPERATIONS.min(limit as usize)),
            _ => Ok(MOST_OPERATIONS),
        }
    }
}

async fn load_identity(server: &Server) -> Result<Option<Identity>, Fault> {
    if server.policy == SecurityPolicy::None {
        return Ok(None);
    }
    let files = server.identity.clone();
    let gateway = server.gateway.clone();
    let (sender, loaded) = tokio::sync::oneshot::channel();
    // Not one of the runtime's threads, which a stop would wait for.
    let thread = std::thread::Builder::new().spawn(move || sender.send(files.load(&gateway)).is_ok());
    thread.map_err(|error| Fault::Other(format!("cannot start a thread: {error}")))?;
    loaded.await.expect("the thread answers").map(Some).map_err(Fault::Other)
}

fn choose(server: &Server, mut offers: Vec<Offer>) -> Result<Offer, Fault> {
    let fits = |offer: &Offer| offer.policy() == server.policy && offer.0.security_mode == server.mode;
    if let Some(index) = offers.iter().position(fits) {
        return Ok(offers.swap_remove(index));
    }
    let mut offered: Vec<String> = offers.iter().map(Offer::security).collect();
    offered.sort();
    offered.dedup();
    Err(Fault::Other(format!("the server does not offer this `security`; it has: {}", offered.join(", "))))
}

fn trusted_signer(server: &Server, offer: &Offer) -> Result<Signer, Fault> {
    let certificate = offer.trusted_certificate(server)?;
    let bits = X509::from_der(certificate).ok().and_then(|parsed| parsed.key_length().ok());
    if !bits.is_some_and(|bits| server.policy.is_valid_keylength(bits)) {
        return Err(Fault::Other("the server's certificate has no RSA key of 2,048 to 4,096 bits".into()));
    }
    Ok(Signer { policy_uri: server.policy.to_uri(), certificate: certificate.into() })
}

fn anonymous_token(offer: &Offer) -> Result<ExtensionObject, Fault> {
    let policy = offer.token_policies(UserTokenType::Anonymous).next();
    let policy = policy.ok_or(Fault::Other("the server needs a `username` and a password".into()))?;
    Ok(ExtensionObject::new(AnonymousIdentityToken { policy_id: policy.policy_id.clone() }))
}

fn user_token(
    login: &Login,
    server: &Server,
    offer: &Offer,
    nonce: &ByteString,
) -> Result<ExtensionObject, Fault> {
    let cipher = |policy: &UserTokenPolicy| match policy.security_policy_uri.as_ref() {
        "" => server.policy,
        uri => SecurityPolicy::from_uri(uri),
    };
    let usable = offer.token_policies(UserTokenType::UserName).filter(|policy| cipher(policy).is_supported());
    let policy = usable.min_by_key(|policy| cipher(policy) == SecurityPolicy::None);
    let policy = policy.ok_or(Fault::Other("the server takes no `username` with this `security`".into()))?;
    let is_encrypted = cipher(policy) != SecurityPolicy::None;
    let is_pinned = !server.trusted.is_empty();
    if is_pinned && !is_encrypted && server.mode != MessageSecurityMode::SignAndEncrypt {
        return Err(Fault::Other("the server asks for the password unencrypted, so it was not sent".into()));
    }
    let certificate = if is_pinned { Some(offer.trusted_certificate(server)?) } else { offer.certificate() };
    let certificate = certificate.and_then(|der| X509::from_der(der).ok());
    if is_encrypted && certificate.is_none() {
        return Err(Fault::Other("the server has no certificate to encrypt the password for".into()));
    }
    let password = login.password.as_ref().map(|password| password.reveal()).transpose();
    let password = password.map_err(Fault::Other)?.unwrap_or_default();
    let sealed = opcua_crypto::legacy_encrypt_secret(
        server.policy,
        server.mode,
        policy,
        nonce.as_ref(),
        &certificate,
        password.as_bytes(),
    )?;
    Ok(ExtensionObject::new(UserNameIdentityToken {
        policy_id: sealed.policy,
        user_name: login.username.reveal().map_err(Fault::Other)?.into(),
        password: sealed.secret,
        encryption_algorithm: sealed.encryption_algorithm,
    }))
}

/// Adds the likely remedy to a failure to connect.
fn advise(fault: Fault, server: &Server) -> Fault {
    let concerns_certificate = match fault {
        Fault::Refused(StatusCode::BadUserAccessDenied | StatusCode::BadIdentityTokenRejected) => {
            return Fault::Other(format!("{fault}; check `username` and the password"));
        }
        Fault::Refused(StatusCode::BadSecurityChecksFailed) | Fault::Closed => true,
        Fault::Refused(status) => status.sub_code().name().starts_with("BadCertificate"),
        _ => false,
    };
    if !concerns_certificate || server.policy == SecurityPolicy::None {
        return fault;
    }
    let path = server.identity.certificate();
    Fault::Other(format!("{fault}; the server must trust the certificate {}", path.display()))
}
