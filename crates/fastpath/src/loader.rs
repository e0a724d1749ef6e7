//! Loads the programs, with the maps that the last process left.

use std::io;
use std::sync::Arc;

use aya::maps::{Map, MapData};
use aya::programs::{SchedClassifier, SkLookup};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};

use crate::failure::failed;
use crate::layout::{
    Address, Chunk, ChunkKey, Client, ClientKey, Counters, Flow, Interface, Leaver, Listener, MAX_LEAVERS, Member,
    MemberKey, Port, PortKey, Route, Settings, SourceKey, Traffic, Tuple,
};
use crate::pins::Pins;
use crate::table::{Plain, RawTable, Shape, Table};

pub const INGRESS: &str = "loadline_in";
pub const EGRESS: &str = "loadline_out";
pub const BARE_EGRESS: &str = "loadline_bare";
pub const GUEST: &str = "loadline_guest";
pub const GUARD: &str = "loadline_guard";
pub const EXPIRE: &str = "loadline_expire";
pub const ALLOW: &str = "loadline_allow";

pub const FLOWS: &str = "flows";
/// A flow has an entry for each direction.
const ENTRIES_A_FLOW: u32 = 2;

/// `bpf/bypass.h` has the same number.
const BYPASS_BITS: u32 = 12;

pub struct Tables {
    pub counters: Table<MemberKey, Counters>,
    pub traffic: Table<u64, Traffic>,
    pub ports: Table<PortKey, Port>,
    pub listeners: Table<u64, Listener>,
    pub sources: Table<SourceKey, u8>,
    pub chunks: Table<ChunkKey, Chunk>,
    pub members: Table<MemberKey, Member>,
    pub routes: Table<Address, Route>,
    pub interfaces: Table<u32, Interface>,
    /// The proxy's listening sockets. A value is written as a file descriptor.
    pub sockets: Table<u64, u64>,
    pub settings: Table<u32, Settings>,
    pub rejections: Table<u64, u32>,
    pub leavers: Arc<Table<u32, [Leaver; MAX_LEAVERS]>>,
    pub proxied_flows: Table<Tuple, u8>,
}

/// A pinned map whose shape differs from this process's, with its name.
pub struct OutdatedMap(pub &'static str, pub RawTable);

/// How many flows to make room for. The last process's table shrinks only if it would then be at most half full, since
/// flows go on beginning until they are moved, and one that doesn't fit is cut.
pub fn room_for_flows(pins: &Pins, wanted: u32) -> io::Result<u32> {
    let Ok(pinned) = MapData::from_pin(pins.map(FLOWS)) else { return Ok(wanted) };
    let table = RawTable::new(&pinned)?;
    let present = table.shape.entries / ENTRIES_A_FLOW;
    if present <= wanted {
        return Ok(wanted);
    }
    let taken = table.count()?.div_ceil(ENTRIES_A_FLOW as usize);
    if 2 * taken <= wanted as usize {
        return Ok(wanted);
    }
    tracing::warn!(
        "the kernel keeps room for {present} flows, since {taken} would fill more than half of \
         --kernel-flows={wanted}; raise that, or restart when there are fewer"
    );
    Ok(present)
}

/// The maps that outlive a process.
fn lasting(flows: u32) -> [(&'static str, Shape); 4] {
    fn shape<K, V>(entries: u32) -> Shape {
        Shape { key_size: size_of::<K>(), value_size: size_of::<V>(), entries }
    }
    [
        (FLOWS, shape::<Tuple, Flow>(ENTRIES_A_FLOW * flows)),
        // The size leaves room for draining members.
        ("counters", shape::<MemberKey, Counters>(1 << 18)),
        ("traffic", shape::<u64, Traffic>(1 << 16)),
        ("affinity", shape::<ClientKey, Client>(1 << 16)),
    ]
}

/// Creates the maps and loads the guard, which is quick. With no `pins`, the maps have no room for flows.
pub fn load(pins: Option<&Pins>, flows: u32) -> io::Result<(Ebpf, Vec<OutdatedMap>)> {
    let (mut loader, mut outdated_maps) = (EbpfLoader::new(), Vec::new());
    // A log of every instruction can take minutes to produce, and only its last lines are useful.
    loader.btf(None).verifier_log_level(VerifierLogLevel::STATS);
    loader.map_max_entries("bypasses", if pins.is_some() { 1 << BYPASS_BITS } else { 1 });
    for (name, shape) in lasting(flows) {
        let Some(pins) = pins else { continue };
        loader.map_max_entries(name, shape.entries);
        match MapData::from_pin(pins.map(name)).ok().map(|map| RawTable::new(&map)).transpose()? {
            Some(old) if old.shape != shape => outdated_maps.push(OutdatedMap(name, old)),
            Some(_) | None => drop(loader.map_pin_path(name, pins.map(name))),
        }
    }
    let former_flows = outdated_maps.iter().find(|map| map.0 == FLOWS);
    let former_flow_size = former_flows.map(|OutdatedMap(_, old)| old.shape.value_size as u32);
    if let Some((pins, size)) = pins.zip(former_flow_size.as_ref()) {
        loader.map_pin_path("former_flows", pins.map(FLOWS)).override_global("former_flow_size", size, true);
    }
    let mut ebpf = loader.load(aya::include_bytes_aligned!("../bpf/loadline.o")).map_err(failed("make its maps"))?;
    program::<SkLookup>(&mut ebpf, GUARD)?.load().map_err(failed(format!("load {GUARD}")))?;
    Ok((ebpf, outdated_maps))
}

/// The maps that another process has pinned in the place of this one's.
pub fn replacements(ebpf: &Ebpf, pins: &Pins) -> io::Result<Vec<OutdatedMap>> {
    let id = |map: &MapData| map.info().map(|info| info.id()).map_err(io::Error::other);
    let mut found = Vec::new();
    for (name, _) in lasting(0) {
        let Ok(pinned) = MapData::from_pin(pins.map(name)) else { continue };
        if id(&pinned)? != id(map(ebpf, name)?)? {
            found.push(OutdatedMap(name, RawTable::new(&pinned)?));
        }
    }
    Ok(found)
}

/// Loads the forwarding programs. The verifier may take many seconds to check them.
pub fn load_forwarders(ebpf: &mut Ebpf) -> io::Result<()> {
    for name in [INGRESS, EGRESS, BARE_EGRESS, GUEST, EXPIRE, ALLOW] {
        program::<SchedClassifier>(ebpf, name)?.load().map_err(failed(format!("load {name}")))?;
    }
    Ok(())
}

pub fn program<'a, P>(ebpf: &'a mut Ebpf, name: &str) -> io::Result<&'a mut P>
where
    &'a mut P: TryFrom<&'a mut aya::programs::Program>,
{
    let found = ebpf.program_mut(name).and_then(|program| program.try_into().ok());
    found.ok_or_else(|| io::Error::other(format!("there is no program {name}")))
}

pub fn map<'a>(ebpf: &'a Ebpf, name: &str) -> io::Result<&'a MapData> {
    match ebpf.map(name) {
        Some(
            Map::HashMap(map)
            | Map::LruHashMap(map)
            | Map::PerCpuHashMap(map)
            | Map::LpmTrie(map)
            | Map::SockHash(map)
            | Map::Array(map),
        ) => Ok(map),
        _ => Err(io::Error::other(format!("there is no map {name}"))),
    }
}

pub fn table<K: Plain, V: Plain>(ebpf: &Ebpf, name: &str) -> io::Result<Table<K, V>> {
    Table::new(map(ebpf, name)?)
}

impl Tables {
    pub fn new(ebpf: &Ebpf) -> io::Result<Self> {
        Ok(Self {
            counters: table(ebpf, "counters")?,
            traffic: table(ebpf, "traffic")?,
            ports: table(ebpf, "ports")?,
            listeners: table(ebpf, "listeners")?,
            sources: table(ebpf, "sources")?,
            chunks: table(ebpf, "chunks")?,
            members: table(ebpf, "members")?,
            routes: table(ebpf, "routes")?,
            interfaces: table(ebpf, "interfaces")?,
            sockets: table(ebpf, "sockets")?,
            settings: table(ebpf, "settings")?,
            rejections: table(ebpf, "rejections")?,
            leavers: Arc::new(table(ebpf, "leavers")?),
            proxied_flows: table(ebpf, "proxied_flows")?,
        })
    }
}
