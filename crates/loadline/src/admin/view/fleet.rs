//! The machines, and the pools that they share.

use serde::{Deserialize, Serialize};

use super::Traffic;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineView {
    pub name: String,
    /// Why the machine has given no answer. Its figures are then in no total.
    pub problem: Option<String>,
    #[serde(flatten)]
    pub answer: Option<MachineAnswer>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineAnswer {
    pub leader: bool,
    /// How many addresses of the listed balancers the machine holds.
    pub addresses_held: usize,
    /// The machine's share of the listed balancers' traffic.
    pub traffic: Traffic,
}

/// Another machine's state of a member, where that differs from this machine's.
#[derive(Debug, Serialize, Deserialize)]
pub struct DisagreementView {
    pub machine: String,
    pub state: String,
    pub trouble: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PoolView {
    pub name: String,
    pub scope: String,
    pub ranges: Vec<String>,
    /// The addresses that balancers have or have left reserved.
    pub used: u64,
    pub free: u64,
}
