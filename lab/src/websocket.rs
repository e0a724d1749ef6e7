//! tungstenite on both ends.

use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener};

use tungstenite::{Message, WebSocket};

/// Echoes every message, for as long as the process lives.
pub fn echo_server(ip: IpAddr) -> SocketAddr {
    echo_server_at((ip, 0).into())
}

pub fn echo_server_at(address: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind(address).unwrap();
    let address = listener.local_addr().unwrap();
    let converse = |stream| {
        let Ok(mut socket) = tungstenite::accept(stream) else { return };
        while socket.read().and_then(|message| socket.send(message)).is_ok() {}
    };
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|stream| drop(std::thread::spawn(move || converse(stream))))
    });
    address
}

pub struct Client<S>(WebSocket<S>);

impl<S: Read + Write> Client<S> {
    #[track_caller]
    pub fn open(stream: S) -> Self {
        Self(tungstenite::client("ws://lab/chat", stream).map_err(|error| error.to_string()).unwrap().0)
    }

    /// Sends a message of `length` bytes, and expects it back.
    pub fn echo(&mut self, length: usize) -> std::io::Result<()> {
        let message = Message::binary((0..length).map(|index| index as u8).collect::<Vec<_>>());
        let echoed = self.0.send(message.clone()).and_then(|()| self.0.read()).map_err(std::io::Error::other)?;
        if echoed == message { Ok(()) } else { Err(std::io::ErrorKind::InvalidData.into()) }
    }
}
