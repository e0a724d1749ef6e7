use std::io;
use std::net::SocketAddr;

use loadline_members::{Flow, InUse, Moment, is_own_fault};
use rustix::io::Errno;
use rustix::net::{SocketType, sockopt};
use tokio::time::timeout;

use super::BOTH_WAYS;
use crate::listener::Listener;
use crate::socket::{Socket, register, towards};

/// Tries members until one accepts. Nothing has been sent to any, so another try is always safe.
pub(super) async fn to_member(listener: &Listener, flow: Flow, speaks_first: bool) -> Option<(InUse, Socket)> {
    let mut tried = Vec::new();
    loop {
        // Read again for each try: the members may have changed while the last one waited.
        let (member, limit, retries) = {
            let group = &listener.config.load().group;
            (group.pick(flow, &tried, Moment::now())?, group.policy.connect_timeout, group.policy.connect_retries)
        };
        match timeout(limit.into(), connect(member.address, speaks_first)).await {
            Ok(Ok(stream)) => return Some((member, stream)),
            Ok(Err(error)) if is_own_fault(&error) => return None,
            Ok(Err(_)) | Err(_) => member.report_failure(Moment::now()),
        }
        tried.push(member.address);
        if tried.len() > retries as usize {
            return None;
        }
    }
}

async fn connect(member: SocketAddr, speaks_first: bool) -> io::Result<Socket> {
    let socket = towards(member, SocketType::STREAM)?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    if speaks_first {
        // The handshake's last ACK then rides on the data. With no data it would be 200 ms late.
        sockopt::set_tcp_quickack(&socket, false)?;
    }
    match rustix::net::connect(&socket, &member) {
        Ok(()) | Err(Errno::INPROGRESS) => {}
        Err(error) => return Err(error.into()),
    }
    let stream = register(socket, BOTH_WAYS)?;
    // A failed connect shows as closed, so a good one costs no call to ask.
    if stream.writable().await?.ready().is_write_closed() {
        sockopt::socket_error(&stream)??;
    }
    Ok(stream)
}
