//! Reading the name out of a ClientHello that is not ours to answer.

use std::time::Duration;

use rustls::server::Acceptor;
use tokio::time::timeout;

use crate::socket::Socket;
use crate::worker::Worker;

/// Then the connection takes the default route: its protocol may be one in which the server speaks first.
const PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_HELLO: usize = 32 * 1024;

/// Adds what it reads to `opening`, for the member.
pub(super) async fn server_name(worker: &Worker, client: &Socket, opening: &mut Vec<u8>) -> Option<String> {
    let read_name = async {
        let (mut acceptor, mut parsed) = (Acceptor::default(), 0);
        while opening.len() < LONGEST_HELLO {
            while parsed < opening.len() {
                parsed += acceptor.read_tls(&mut &opening[parsed..]).ok().filter(|length| *length > 0)?;
                if let Some(accepted) = acceptor.accept().ok()? {
                    return accepted.client_hello().server_name().map(String::from);
                }
            }
            let mut ready = client.readable().await.ok()?;
            if worker.tcp.borrow_mut().read_early(client, opening).ok()? == 0 {
                if ready.ready().is_read_closed() {
                    break;
                }
                ready.clear_ready();
            }
        }
        None
    };
    timeout(PATIENCE, read_name).await.ok()?
}
