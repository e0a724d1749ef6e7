//! AddressPool, which holds addresses for balancers.

use loadline_model::{
    AddressPool, Announce, Change, Input, LabelSelector, PoolDetails, Scope, is_host_address, parse_network,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::definition::{Column, Definition};
use crate::document::{Decoded, Document};
use crate::fields::{Converted, grant, invalid, one_of};
use crate::row::{Row, Watch};

pub(super) const ROW: Row =
    Row { watch: Watch::REQUIRED, ..Row::custom("AddressPool", "addresspools", decode, DEFINITION) };
const DEFINITION: Definition =
    Definition { status: Some("How many of its addresses are used and free."), ..Definition::of::<PoolSpec>(COLUMNS) };
const COLUMNS: &[Column] = &[
    Column::text("Scope", ".spec.scope"),
    Column::text("Addresses", ".spec.addresses"),
    Column::new("Auto-Assign", "boolean", ".spec.autoAssign"),
    Column::AGE,
    Column::new("Used", "integer", ".status.used"),
    Column::new("Free", "integer", ".status.free"),
];
const RANGE_RULE: &str = "isIP(self) || (isCIDR(self) && cidr(self) == cidr(self).masked()) || \
                          self.matches('^ *[0-9a-fA-F]*([.:][0-9a-fA-F]*){2,} *- *[0-9a-fA-F]*([.:][0-9a-fA-F]*){2,} *$')";

/// Addresses that Loadline may give to balancers.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct PoolSpec {
    /// A Service that asks for one scope never gets the other.
    #[schemars(with = "String", extend("enum" = ["Public", "Private"]))]
    scope: Scope,
    /// Each is a CIDR, one address, or FIRST-LAST.
    #[schemars(length(min = 1, max = 256))]
    addresses: Vec<RangeText>,
    /// The zone that the addresses belong to.
    zone: Option<String>,
    /// If false, only a Service that names the pool or one of its addresses gets one.
    #[schemars(extend("default" = true))]
    auto_assign: Option<bool>,
    /// With L2, one machine answers ARP and NDP. With BGP, every machine announces to its BgpPeers.
    /// With None, you route the addresses yourself.
    #[schemars(extend("enum" = ["L2", "BGP", "None"]))]
    announce: Option<String>,
    /// Where to announce, if not on the interface whose subnet holds the address.
    interface: Option<String>,
    /// Only a Node that matches one of these announces the addresses.
    #[schemars(length(max = 32))]
    node_selectors: Option<Vec<LabelSelector>>,
    /// Further names that it answers to.
    ids: Option<Vec<String>>,
    /// The only namespaces that may use it. If empty, all may.
    namespaces: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(extend("maxLength" = 100, "x-kubernetes-validations" = [
    {"rule": RANGE_RULE, "message": "must be a CIDR with no host bits set, one address, or FIRST-LAST"},
]))]
struct RangeText(String);

fn decode(document: &Document<'_>) -> Decoded<Vec<Input>> {
    let spec: PoolSpec = document.spec()?;
    let details = Input::PoolDetails(document.name(), Some(details(&spec)));
    Ok(vec![Change::Pool(document.name(), Some(pool(spec)?)).into(), details])
}

fn details(spec: &PoolSpec) -> PoolDetails {
    let texts = spec.addresses.iter().map(|RangeText(text)| text);
    let cidrs = texts.filter(|text| text.contains('/')).filter_map(|text| parse_network(text));
    let mut details = PoolDetails::default();
    details.networks =
        cidrs.filter(|cidr| is_host_address(cidr.network()) && is_host_address(cidr.broadcast())).collect();
    details.node_selectors = spec.node_selectors.clone().unwrap_or_default();
    details
}

fn pool(spec: PoolSpec) -> Converted<AddressPool> {
    if spec.addresses.is_empty() {
        return Err(invalid("spec.addresses", "is empty; list a CIDR, an address or FIRST-LAST"));
    }
    let range = |(index, RangeText(text)): (usize, &RangeText)| {
        text.parse().map_err(|why: String| invalid(&format!("spec.addresses[{index}]"), format!("is wrong: {why}")))
    };
    let ways = [("L2", Announce::L2), ("BGP", Announce::Bgp), ("None", Announce::None)];
    Ok(AddressPool {
        ranges: spec.addresses.iter().enumerate().map(range).collect::<Converted<_>>()?,
        announce: one_of("spec.announce", spec.announce.as_deref(), &ways)?.unwrap_or(Announce::L2),
        grant: grant(spec.ids, spec.namespaces),
        scope: spec.scope,
        zone: spec.zone,
        auto_assign: spec.auto_assign.unwrap_or(true),
        interface: spec.interface,
    })
}
