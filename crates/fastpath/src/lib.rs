//! The kernel path: eBPF programs that forward plain TCP and UDP, and what keeps their maps in step with the plan.
//!
//! The programs are in `bpf/`. They and the flows that they know are pinned, and outlive the process. Whatever they
//! don't take goes on to the proxy, which listens for every listener on either path.

mod bypass;
mod clsact;
mod conntrack;
mod counts;
mod failure;
mod hooks;
mod host;
mod kernel;
mod layout;
mod listener;
mod loader;
mod netlink;
mod network;
mod notices;
mod path_test;
mod pins;
mod sender;
mod slots;
mod sweeper;
mod table;
mod trial;

pub use counts::{Counts, MemberCounts, Way};
pub use host::{nftables_chains, uplinks};
pub use kernel::{Direct, Kernel, Leavers, Options};
pub use netlink::own_addresses;
pub use path_test::PathFault;
pub use pins::{is_bpf_fs, remove_programs};
pub use trial::{Attachment, try_programs};
