use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    KeepAlive,
    NewConnection,
    Bulk,
    Udp,
}

impl Workload {
    pub fn label(self) -> &'static str {
        match self {
            Self::KeepAlive => "TCP keep-alive",
            Self::NewConnection => "New connection",
            Self::Bulk => "Bulk, a MB",
            Self::Udp => "UDP",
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
