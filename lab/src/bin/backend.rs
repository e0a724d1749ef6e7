//! The app of the lab's pods: a backend on port 8080, named after its pod and node, and a WebSocket echo on 8081.

use std::net::Ipv6Addr;
use std::time::Duration;

use loadline_lab::backend::Backend;
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let name = format!("{}@{}", std::env::var("POD")?, std::env::var("NODE")?);
    let mut terminate = signal(SignalKind::terminate())?;
    let backend = Backend::at(&name, (Ipv6Addr::UNSPECIFIED, 8080).into())?;
    loadline_lab::websocket::echo_server_at((Ipv6Addr::UNSPECIFIED, 8081).into());
    terminate.recv().await;
    // A graceful app: it serves on while the news of its end spreads.
    tokio::time::sleep(Duration::from_secs(std::env::var("LINGER")?.parse()?)).await;
    backend.finish();
    Ok(())
}
