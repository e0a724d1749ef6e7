//! From a question to its answer, with no I/O (RFC 1034, 2308, 6891 and 8020).

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::Result;
use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::{NS, SOA, TXT};
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType};
use loadline_model::{ACME_LABEL, Host, NAME_SERVER, TxtRecord, is_within};

/// The TTL in seconds, also for a missing name. It is short so that resolvers soon forget a zone that has failed.
const TTL: u32 = 5;
/// A CA must not be shown the answer to an earlier challenge.
const TXT_TTL: u32 = 0;
/// The largest UDP payload that fits any path without fragmentation.
const MAX_DATAGRAM: u16 = 1232;

/// Addresses by full name, in lower case and with no final dot.
pub type Hosts = BTreeMap<String, Vec<IpAddr>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
}

#[derive(Clone)]
pub struct Zone {
    apex: Name,
    /// The name that has `server_addresses`.
    server: Name,
    server_addresses: Vec<IpAddr>,
    /// The targets of the zone's NS records.
    servers: Vec<Name>,
    hosts: Option<Hosts>,
    /// Names that exist only as the parents of others. NXDOMAIN for one of them would deny its children too.
    parents: BTreeSet<String>,
    /// The answers to open DNS-01 challenges.
    texts: Vec<TxtRecord>,
    serial: u32,
}

impl Zone {
    pub fn new(domain: &str, hosts: &[Host]) -> Result<Self> {
        let apex = Name::from_ascii(format!("{domain}."))?;
        let (server, mut servers, mut server_addresses) = (apex.prepend_label(NAME_SERVER)?, Vec::new(), Vec::new());
        for host in hosts {
            match host {
                Host::Ip(ip) => server_addresses.push(*ip),
                Host::Name(name) => servers.push(Name::from_ascii(format!("{name}."))?),
            }
        }
        servers.extend((!server_addresses.is_empty()).then(|| server.clone()));
        Ok(Self {
            server,
            server_addresses,
            servers,
            apex,
            hosts: None,
            parents: BTreeSet::new(),
            texts: Vec::new(),
            serial: 0,
        })
    }

    /// A copy of the zone with these hosts; `None` if it has them already.
    pub fn with(&self, hosts: Hosts, serial: u32) -> Option<Self> {
        (self.hosts.as_ref() != Some(&hosts)).then(|| Self {
            parents: hosts
                .keys()
                .flat_map(|name| name.match_indices('.').map(|(dot, _)| name[dot + 1..].to_owned()))
                .collect(),
            hosts: Some(hosts),
            serial,
            apex: self.apex.clone(),
            server: self.server.clone(),
            server_addresses: self.server_addresses.clone(),
            servers: self.servers.clone(),
            texts: self.texts.clone(),
        })
    }

    /// A copy of the zone with these TXT records; `None` if it has them already.
    pub fn with_texts(&self, texts: Vec<TxtRecord>) -> Option<Self> {
        (self.texts != texts).then(|| Self { texts, ..self.clone() })
    }

    pub fn with_server_addresses(&self, server_addresses: Vec<IpAddr>) -> Self {
        Self { server_addresses, ..self.clone() }
    }

    /// Returns `None` for a message that is not a query, since answering a response could start an endless loop.
    pub fn answer(&self, bytes: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let question =
            Message::from_vec(bytes).ok().filter(|message| message.metadata.message_type == MessageType::Query)?;
        let mut answer = Message::response(question.metadata.id, question.metadata.op_code);
        answer.metadata.recursion_desired = question.metadata.recursion_desired;
        answer.queries.extend(question.queries.first().cloned());
        if question.edns.is_some() {
            answer.edns.insert(Edns::new()).set_max_payload(MAX_DATAGRAM);
        }
        answer.metadata.response_code = match &question.queries[..] {
            _ if question.metadata.op_code != OpCode::Query => ResponseCode::NotImp,
            _ if question.edns.as_ref().is_some_and(|edns| edns.version() > 0) => ResponseCode::BADVERS,
            [query] => self.fill(query, &mut answer),
            _ => ResponseCode::FormErr,
        };
        let bytes = answer.to_vec().ok()?;
        if transport == Transport::Tcp || bytes.len() <= question.max_payload().min(MAX_DATAGRAM).into() {
            return Some(bytes);
        }
        answer.answers.clear();
        answer.additionals.clear();
        answer.metadata.truncation = true;
        answer.to_vec().ok()
    }

    fn fill(&self, query: &Query, answer: &mut Message) -> ResponseCode {
        let (name, kind) = (query.name(), query.query_type());
        if query.query_class() != DNSClass::IN
            || !self.apex.zone_of(name)
            || matches!(kind, RecordType::AXFR | RecordType::IXFR)
        {
            return ResponseCode::Refused;
        }
        let Some(hosts) = &self.hosts else { return ResponseCode::ServFail };
        answer.metadata.authoritative = true;
        let text = name.to_lowercase().to_ascii();
        let text = text.trim_end_matches('.');
        let addresses = if *name == self.server { Some(&self.server_addresses) } else { hosts.get(text) };
        let primary = self.servers.first().unwrap_or(&self.server).clone();
        let soa = RData::SOA(SOA::new(primary, self.apex.clone(), self.serial, 3600, 600, 86_400, TTL));

        let mut data: Vec<RData> = addresses.into_iter().flatten().map(|ip| RData::from(*ip)).collect();
        if *name == self.apex {
            data.extend(self.servers.iter().map(|server| RData::NS(NS(server.clone()))).chain([soa.clone()]));
        }
        let texts = self.texts.iter().filter(|record| record.name == text);
        data.extend(
            texts.filter_map(|record| TXT::try_new(std::iter::once(record.text.as_bytes())).ok()).map(RData::TXT),
        );
        // A resolver that had been told that the challenges' names don't exist would not ask again in time.
        let is_for_challenges = self.apex.prepend_label(ACME_LABEL).is_ok_and(|parent| parent.zone_of(name))
            || self.texts.iter().any(|record| is_within(&record.name, text));
        let exists = !data.is_empty() || self.parents.contains(text) || is_for_challenges;
        data.retain(|data| kind == RecordType::ANY || data.record_type() == kind);
        // Rotate the records, since many clients use only the first.
        let turn = usize::from(answer.metadata.id).checked_rem(data.len()).unwrap_or(0);
        data.rotate_left(turn);
        let ttl = |data: &RData| if data.record_type() == RecordType::TXT { TXT_TTL } else { TTL };
        answer.answers.extend(data.into_iter().map(|data| Record::from_rdata(name.clone(), ttl(&data), data)));
        if kind == RecordType::NS && *name == self.apex {
            let glue = |ip: &IpAddr| Record::from_rdata(self.server.clone(), TTL, RData::from(*ip));
            answer.additionals.extend(self.server_addresses.iter().map(glue));
        }
        if answer.answers.is_empty() {
            answer.authorities.push(Record::from_rdata(self.apex.clone(), TTL, soa));
        }
        if exists { ResponseCode::NoError } else { ResponseCode::NXDomain }
    }
}
