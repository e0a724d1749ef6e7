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
    LargeBody,
    Rules,
    Members,
    #[value(name = "filtered-routes")]
    Routes,
    Grpc,
    Post,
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
            Self::LargeBody => "HTTP, a body of 1 MB",
            Self::Rules => "HTTPS, 1,000 rules and certificates",
            Self::Members => "HTTP, 1,000 members",
            Self::Routes => "HTTPS, 5,000 routes with filters and a log",
            Self::Grpc => "gRPC to HTTP/2 members",
            Self::Post => "HTTP, a POST of 16 KB",
        }
    }

    pub fn is_http(self) -> bool {
        matches!(self, Self::Http | Self::LargeBody | Self::Members | Self::Post) || self.has_tls()
    }

    pub fn has_tls(self) -> bool {
        matches!(self, Self::Https | Self::Http2 | Self::Handshake | Self::Rules | Self::Routes | Self::Grpc)
    }

    /// The body of each request. That of gRPC is one message.
    pub fn upload(self) -> Option<Vec<u8>> {
        match self {
            Self::Grpc => Some([&[0, 0, 0, 0, 128][..], &[b'x'; 128]].concat()),
            Self::Post => Some(vec![b'x'; 16 << 10]),
            _ => None,
        }
    }

    /// iperf3 takes a probe for a client.
    pub fn is_probed(self) -> bool {
        self != Self::Bulk
    }

    /// The same with one rule and one member.
    pub fn small_case(self) -> Option<Self> {
        match self {
            Self::Rules => Some(Self::Https),
            Self::Members => Some(Self::Http),
            _ => None,
        }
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
