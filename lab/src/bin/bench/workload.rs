use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    KeepAlive,
    NewConnection,
    Bulk,
    Udp,
    Http,
    Https,
    Http2,
    Handshake,
}

impl Workload {
    pub fn label(self) -> &'static str {
        match self {
            Self::KeepAlive => "TCP keep-alive",
            Self::NewConnection => "New connection",
            Self::Bulk => "Bulk, a MB",
            Self::Udp => "UDP",
            Self::Http => "HTTP/1.1",
            Self::Https => "HTTPS keep-alive",
            Self::Http2 => "HTTP/2 over TLS",
            Self::Handshake => "Full handshake",
        }
    }

    pub fn is_http(self) -> bool {
        self == Self::Http || self.has_tls()
    }

    pub fn has_tls(self) -> bool {
        matches!(self, Self::Https | Self::Http2 | Self::Handshake)
    }

    /// Of the backend, and of every contender.
    pub fn port(self) -> u16 {
        match self {
            Self::Bulk => 5201,
            Self::Udp => 5353,
            _ => 8080,
        }
    }
}
