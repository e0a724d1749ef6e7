//! Makes one group for each Service port that a port's routes name.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use loadline_model::{
    Assigned, Certificate, CertificateSource, GroupPlan, Listener, MemberKind, MemberTls, MemberTlsDetails, ObjectRef,
    Scheduler, Stated, TlsWish, Transport,
};

use crate::gateway::backend_tls::TlsPolicy;
use crate::gateway::backends::Target;
use crate::gateway::listeners::Mode;
use crate::resolve::Resolver;

/// How a route uses its backends.
#[derive(Clone, Copy)]
pub(super) struct Use<'u> {
    pub mode: Mode,
    pub is_grpc: bool,
    pub address: &'u Assigned,
}

/// The groups of one port.
pub(super) struct Groups {
    pub plans: Vec<GroupPlan>,
    pub member_tls: BTreeMap<usize, MemberTlsDetails>,
    /// The three fields below are what the backends' keys say about the data path.
    pub proxied_because: Option<String>,
    pub keeps_client: Option<Stated<bool>>,
    pub members: MemberKind,
    client_certificate: Option<Arc<Certificate>>,
    /// Each group's index by its name, or `None` for a backend that can't be used.
    indexes: HashMap<ObjectRef, Option<usize>>,
    /// The settings of a Service without keys, by whether its listener may encrypt. Reading them costs the most.
    defaults: [Option<Listener>; 2],
}

impl Groups {
    pub fn new(client_certificate: Option<Arc<Certificate>>) -> Self {
        Self {
            plans: Vec::new(),
            member_tls: BTreeMap::new(),
            proxied_because: None,
            keeps_client: None,
            members: MemberKind::Pods,
            client_certificate,
            indexes: HashMap::new(),
            defaults: [None, None],
        }
    }

    /// Whether the kernel path can treat all members as one group, with the backends' shares as weights.
    pub fn can_be_merged(&self) -> bool {
        let way = |group: &GroupPlan| (group.policy.scheduler, group.policy.affinity);
        let is_alike =
            |pair: &[GroupPlan]| way(&pair[0]) == way(&pair[1]) && way(&pair[0]).0 != Scheduler::LeastConnections;
        self.plans.windows(2).all(is_alike)
    }

    fn note_path(&mut self, name: &ObjectRef, settings: Listener) {
        let why = [
            settings.policy.proxy_protocol.map(|_| "it sends PROXY headers".into()),
            settings.policy.passive.map(|_| "it has passive checks".into()),
            settings.proxied_because.map(|why| format!("on the Service {name}, {why}")),
        ];
        self.proxied_because = self.proxied_because.take().or(why.into_iter().flatten().next());
        self.keeps_client = self.keeps_client.take().or(settings.keeps_client);
        if settings.members == MemberKind::NodePorts {
            self.members = MemberKind::NodePorts;
        }
    }
}

impl<'a> Resolver<'a> {
    /// The index of the target's group, which is added if it is missing. `None` if the target must get no traffic.
    pub(super) fn backend_group(&mut self, target: &Target<'a>, usage: Use<'_>, groups: &mut Groups) -> Option<usize> {
        let name = group_name(target, usage);
        if let Some(index) = groups.indexes.get(&name) {
            return *index;
        }
        let index = self.add_group(name.clone(), target, usage, groups);
        groups.indexes.insert(name, index);
        index
    }

    fn add_group(
        &mut self,
        name: ObjectRef,
        target: &Target<'a>,
        usage: Use<'_>,
        groups: &mut Groups,
    ) -> Option<usize> {
        let (settings, index) = (self.backend_settings(target, usage.mode, groups)?, groups.plans.len());
        let (tls, mut details) = match TlsPolicy::of(self.view, target).filter(|_| usage.mode.may_encrypt()) {
            Some(policy) => policy.judge(self.view).tls.map(|(tls, details)| (Some(tls), details)).ok()?,
            None => (self.tls_by_keys(target, &settings), MemberTlsDetails::default()),
        };
        details.client_certificate = groups.client_certificate.clone().filter(|_| tls.is_some());
        if details != MemberTlsDetails::default() {
            groups.member_tls.insert(index, details);
        }
        let transport = Transport { http2: usage.mode.is_http() && (usage.is_grpc || target.port.http2), tls };
        let (policy, members) = self.members(&target.name, Some(target.port), &settings, usage.address);
        groups.plans.push(GroupPlan { service: name, policy, transport, members, waiting: Vec::new() });
        groups.note_path(&target.name, settings);
        Some(index)
    }

    fn backend_settings(&self, target: &Target<'_>, mode: Mode, groups: &mut Groups) -> Option<Listener> {
        let read = || target.settings(self.view, mode).0;
        if !target.service.annotations.is_empty() || target.service.affinity.is_some() {
            return read();
        }
        let default = &mut groups.defaults[usize::from(mode.may_encrypt())];
        *default = default.take().or_else(read);
        default.clone()
    }

    /// A CA that can't be found verifies no member.
    pub fn tls_by_keys(&self, target: &Target<'_>, settings: &Listener) -> Option<MemberTls> {
        let reencrypt = settings.reencrypt()?;
        let pem = |source: &Stated<CertificateSource>| match &source.value {
            CertificateSource::Id(id) => self.view.secret_by_id(&target.name, id, &TlsWish::default())?.1.ca.clone(),
            _ => None,
        };
        Some(MemberTls {
            ca: reencrypt.ca.as_ref().map(|ca| pem(ca).unwrap_or_default()),
            name: reencrypt.name.clone(),
        })
    }
}

/// A group keeps its members' health and connections by this name, so the name says how the members are reached.
fn group_name(Target { name, port, .. }: &Target<'_>, usage: Use<'_>) -> ObjectRef {
    let suffix = match usage.mode {
        _ if usage.is_grpc && !port.http2 => " (gRPC)",
        Mode::Passthrough => " (passthrough)",
        Mode::Terminate => " (TLS)",
        _ => "",
    };
    ObjectRef::new(&name.namespace, format!("{}:{}{suffix}", name.name, port.port))
}
