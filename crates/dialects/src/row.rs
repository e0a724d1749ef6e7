use crate::grammar::Grammar;

/// What a key decides. Keys of different dialects that decide the same thing share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    Scope,
    Pool,
    Addresses,
    SecurityGroups,
    Mode,
    Members,
    Scheduler,
    IdleTimeout,
    UdpIdleTimeout,
    ConnectTimeout,
    ConnectRetries,
    DrainTimeout,
    ProxyProtocol,
    Probe,
    ProbePort,
    ProbeInterval,
    ProbeTimeout,
    ProbeHealthyThreshold,
    ProbeUnhealthyThreshold,
    ProbePath,
    ProbeHost,
    ProbeStatuses,
    ProbeSend,
    ProbeExpect,
}

/// All there is to know about one key.
#[derive(Debug)]
pub struct Row {
    /// Without the dialect's prefix.
    pub name: &'static str,
    pub(crate) grammar: Grammar,
    pub setting: Setting,
    /// As a user would write it.
    pub default: Option<&'static str>,
    /// `port-N-NAME` overrides it for port N.
    pub per_port: bool,
    /// What else must hold for it to have an effect, in words that follow "only".
    pub only: Option<&'static str>,
    pub example: &'static str,
    pub doc: &'static str,
}

impl Row {
    pub(crate) const fn new(name: &'static str, grammar: Grammar, setting: Setting) -> Self {
        Self { name, grammar, setting, default: None, per_port: false, only: None, example: "", doc: "" }
    }

    pub(crate) const fn default(mut self, default: &'static str) -> Self {
        self.default = Some(default);
        self
    }

    pub(crate) const fn per_port(mut self) -> Self {
        self.per_port = true;
        self
    }

    pub(crate) const fn only(mut self, condition: &'static str) -> Self {
        self.only = Some(condition);
        self
    }

    pub(crate) const fn example(mut self, example: &'static str) -> Self {
        self.example = example;
        self
    }

    pub(crate) const fn doc(mut self, doc: &'static str) -> Self {
        self.doc = doc;
        self
    }
}
