//! A throwaway CA, its certificates, and a TLS client that trusts it.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, StreamOwned, SupportedProtocolVersion};
use serde_json::{Value, json};
use tokio_rustls::TlsConnector;

use crate::client::connect;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A P-256 certificate and its key, as PEM.
#[derive(Clone)]
pub struct Identity {
    pub chain: String,
    pub key: String,
}

pub type TlsStream = StreamOwned<ClientConnection, TcpStream>;

impl Default for Authority {
    fn default() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "the lab's CA");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }
}

impl Authority {
    pub fn pem(&self) -> String {
        self.0.pem()
    }

    pub fn subordinate(&self, name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::signed_by(params, KeyPair::generate().unwrap(), &self.0).unwrap())
    }

    pub fn issue(&self, name: &str) -> Identity {
        self.issue_until(name, 2999)
    }

    pub fn issue_until(&self, name: &str, year: i32) -> Identity {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        self.sign(&params)
    }

    pub fn issue_with_uri(&self, name: &str, uri: &str) -> Identity {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.subject_alt_names.push(SanType::URI(uri.try_into().unwrap()));
        self.sign(&params)
    }

    fn sign(&self, params: &CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        Identity { chain: params.signed_by(&key, &self.0).unwrap().pem(), key: key.serialize_pem() }
    }

    pub fn config_map(&self, name: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"ca.crt": self.pem()}})
    }

    /// It resumes the sessions of its earlier connections.
    pub fn client(&self) -> TlsClient {
        TlsClient::trusting(&self.pem())
    }
}

#[derive(Clone)]
pub struct TlsClient(Arc<ClientConfig>, RootCertStore);

impl TlsClient {
    pub fn trusting(pem: &str) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(pem.as_bytes()).unwrap()).unwrap();
        Self::new(roots, rustls::DEFAULT_VERSIONS, None)
    }

    pub fn showing(self, identity: &Identity) -> Self {
        Self::new(self.1, rustls::DEFAULT_VERSIONS, Some(identity))
    }

    pub fn only_tls12(self) -> Self {
        Self::new(self.1, &[&rustls::version::TLS12], None)
    }

    fn new(roots: RootCertStore, versions: &[&'static SupportedProtocolVersion], identity: Option<&Identity>) -> Self {
        let builder = ClientConfig::builder_with_provider(default_provider().into()).with_protocol_versions(versions);
        let builder = builder.unwrap().with_root_certificates(roots.clone());
        let config = match identity.map(Identity::der) {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).unwrap(),
            None => builder.with_no_client_auth(),
        };
        Self(Arc::new(config), roots)
    }

    pub fn only_http2(&self) -> Self {
        let mut config = ClientConfig::clone(&self.0);
        config.alpn_protocols = vec![b"h2".into()];
        Self(Arc::new(config), self.1.clone())
    }

    pub(crate) fn http2_connector(&self) -> TlsConnector {
        self.only_http2().0.into()
    }

    /// Succeeds only if the server has a certificate for `name` from the authority.
    pub fn connect(&self, to: SocketAddr, name: &str) -> io::Result<TlsStream> {
        let session = ClientConnection::new(Arc::clone(&self.0), name.to_owned().try_into().unwrap()).unwrap();
        let mut stream = StreamOwned::new(session, connect(to)?);
        while stream.conn.is_handshaking() {
            stream.conn.complete_io(&mut stream.sock)?;
        }
        Ok(stream)
    }
}

impl Identity {
    pub fn is_shown_by(&self, stream: &TlsStream) -> bool {
        stream.conn.peer_certificates().unwrap()[0] == CertificateDer::from_pem_slice(self.chain.as_bytes()).unwrap()
    }

    fn der(&self) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
        let chain = CertificateDer::pem_slice_iter(self.chain.as_bytes()).map(Result::unwrap).collect();
        (chain, PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap())
    }

    /// It shows any certificate, even one that rustls would not accept.
    pub fn server(&self) -> Arc<ServerConfig> {
        self.server_with(WebPkiClientVerifier::no_client_auth())
    }

    /// It admits only clients that show a certificate of `authority`.
    pub fn server_verifying(&self, authority: &Authority) -> Arc<ServerConfig> {
        let roots = Arc::new(authority.client().1);
        self.server_with(WebPkiClientVerifier::builder_with_provider(roots, default_provider().into()).build().unwrap())
    }

    fn server_with(&self, clients: Arc<dyn ClientCertVerifier>) -> Arc<ServerConfig> {
        let ((chain, key), provider) = (self.der(), default_provider());
        let key = CertifiedKey::new(chain, provider.key_provider.load_private_key(key).unwrap());
        let builder = ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
        let builder = builder.unwrap().with_client_cert_verifier(clients);
        Arc::new(builder.with_cert_resolver(Arc::new(SingleCertAndKey::from(key))))
    }

    /// The chain and the key.
    pub fn base64(&self) -> [String; 2] {
        [&self.chain, &self.key].map(|pem| STANDARD.encode(pem))
    }

    /// A TLS Secret that answers to `ids`.
    pub fn secret(&self, name: &str, ids: &str) -> Value {
        let [chain, key] = self.base64();
        let metadata = json!({"name": name, "annotations": {"loadline.io/ids": ids}});
        json!({"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": metadata, "data": {"tls.crt": chain, "tls.key": key}})
    }
}

/// What `openssl s_client` agrees on with `server`, as `VERSION SUITE`, if it then gets an answer to a request.
pub fn openssl(server: SocketAddr, flags: &str) -> Result<String, String> {
    let script = format!("openssl s_client -connect {server} -brief -ign_eof {flags} 2>&1 || true");
    let request = "GET / HTTP/1.1\r\nHost: lab\r\nConnection: close\r\n\r\n";
    let said = crate::process::output(std::process::Command::new("sh").args(["-c", &script]), request)?;
    let field = |name: &str| said.lines().find_map(|line| line.strip_prefix(name));
    match (field("Protocol version: "), field("Ciphersuite: "), field("HTTP/1.1 200")) {
        (Some(version), Some(suite), Some(_)) => Ok(format!("{version} {suite}")),
        _ => Err(said),
    }
}
