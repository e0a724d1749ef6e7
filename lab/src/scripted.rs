//! Members that say exactly what a test wants.

use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use socket2::SockRef;

/// Runs `converse` for each connection, each on a thread of its own, for as long as the process lives.
pub fn serve(listener: TcpListener, converse: impl Fn(&mut TcpStream) + Send + Sync + 'static) {
    let converse = Arc::new(converse);
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let converse = Arc::clone(&converse);
            std::thread::spawn(move || converse(&mut stream));
        }
    });
}

/// The same, on a free port of `ip`.
pub fn member(ip: IpAddr, converse: impl Fn(&mut TcpStream) + Send + Sync + 'static) -> SocketAddr {
    let listener = TcpListener::bind((ip, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    serve(listener, converse);
    address
}

/// A listener whose queue is full, so that a connect to it gets no answer for as long as this lives.
pub struct Overloaded {
    pub address: SocketAddr,
    _sockets: (TcpListener, Vec<TcpStream>),
}

impl Overloaded {
    pub fn start(ip: IpAddr) -> Self {
        let listener = TcpListener::bind((ip, 0)).unwrap();
        SockRef::from(&listener).listen(0).unwrap();
        let address = listener.local_addr().unwrap();
        let queued = (0..8).map_while(|_| TcpStream::connect_timeout(&address, Duration::from_millis(50)).ok());
        Self { address, _sockets: (listener, queued.collect()) }
    }
}
