//! `loadline run`: a source, the planner and this machine's data plane, joined by the loop in [`node_loop`].

mod addresses;
mod balancer_view;
mod budgets;
mod candidates;
mod data_plane;
mod faults;
mod gates;
mod gateway_view;
pub mod handover;
mod health;
mod history;
mod ingress_view;
mod kernel_path;
mod listener_view;
mod moves;
mod names;
mod node;
mod node_loop;
mod order_view;
mod own_probes;
mod peers;
mod reach;
mod report;
mod resolver;
mod rule_view;
mod settings_view;
mod signals;
mod source;
mod stop;
pub mod stored_plan;
mod traces;

use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use loadline_state::StateDir;

pub use self::faults::DIRECT_WAY_BROKEN;
use self::handover::Handover;
pub use self::node::Node;
pub use self::source::SourceState;
use crate::cli::RunArgs;

pub async fn run(args: RunArgs) -> Result<ExitCode> {
    ensure!(
        cfg!(feature = "legacy-tls") || !args.reading.allow_legacy_tls,
        "--allow-legacy-tls needs a build with OpenSSL; use the image, or `cargo build --release --features legacy-tls`"
    );
    crate::log::start(args.log_level, args.log_format)?;
    if args.reading.cross_namespace_splits {
        tracing::warn!(
            "with --cross-namespace-splits, any Service can publish another namespace's without its consent"
        );
    }
    match (&args.dir, args.kube) {
        (Some(dir), false) => source::folder::open(dir, &args).await?.run().await?,
        (None, true) => source::cluster::open(&args).await?.run().await?,
        _ => bail!("give either --dir or --kube"),
    }
    Ok(ExitCode::SUCCESS)
}

/// Seconds since 1970.
pub fn unix_time() -> i64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs() as i64)
}

/// This machine's name. It also names a Lease, and goes into every packet between machines.
fn machine_name(args: &RunArgs) -> Result<String> {
    let name = args.node.clone().unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().to_lowercase());
    let fits = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
    let is_valid = (1..=230).contains(&name.len()) && (name.bytes().all(fits) || !args.kube);
    ensure!(
        is_valid,
        "{name:?} can't name a machine; give --node up to 230 lower-case letters, digits, hyphens and dots"
    );
    Ok(name)
}

async fn open_state(args: &RunArgs) -> Result<(Handover, StateDir)> {
    // A container's first process ignores a signal that it doesn't catch, and this may wait for ever.
    let (machine, mut stop_signals) = (machine_name(args)?, signals::StopSignals::catch()?);
    tokio::select! {
        opened = Handover::open(&args.state, &machine, args.take_over) => opened,
        () = stop_signals.next() => bail!("stopped while waiting for {}", args.state.display()),
    }
}
