//! Receiving many datagrams with one system call.

use std::io;
use std::mem::size_of;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};

use rustix::net::SocketAddrAny;
use rustix::net::addr::SocketAddrStorage;

const DATAGRAMS: usize = 16;
/// The largest that UDP allows. Only the pages that a datagram touches become resident.
const DATAGRAM_SIZE: usize = 1 << 16;

pub(crate) struct Batch {
    payloads: Box<[u8]>,
    senders: [SocketAddrStorage; DATAGRAMS],
    /// The length of each payload and of its sender's address.
    lengths: Vec<(usize, libc::socklen_t)>,
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            payloads: vec![0; DATAGRAMS * DATAGRAM_SIZE].into(),
            senders: [SocketAddrStorage::zeroed(); DATAGRAMS],
            lengths: Vec::with_capacity(DATAGRAMS),
        }
    }
}

impl Batch {
    /// Replaces the batch with what `socket` has queued.
    #[expect(unsafe_code, reason = "rustix has no recvmmsg")]
    pub fn receive(&mut self, socket: impl AsFd) -> io::Result<()> {
        self.lengths.clear();
        let payloads = self.payloads.as_mut_ptr();
        let mut vectors: [libc::iovec; DATAGRAMS] = std::array::from_fn(|index| libc::iovec {
            iov_base: payloads.wrapping_add(index * DATAGRAM_SIZE).cast(),
            iov_len: DATAGRAM_SIZE,
        });
        // SAFETY: all zeroes is a valid `mmsghdr`, whose private padding rules out a literal.
        let mut headers: [libc::mmsghdr; DATAGRAMS] = unsafe { std::mem::zeroed() };
        for ((header, vector), sender) in headers.iter_mut().zip(&mut vectors).zip(&mut self.senders) {
            header.msg_hdr.msg_iov = vector;
            header.msg_hdr.msg_iovlen = 1;
            header.msg_hdr.msg_name = std::ptr::from_mut(sender).cast();
            header.msg_hdr.msg_namelen = size_of::<SocketAddrStorage>() as _;
        }
        // SAFETY: each header points to its own vector, payload and address, of the stated sizes, and all of them
        // outlive the call.
        let received = unsafe {
            libc::recvmmsg(socket.as_fd().as_raw_fd(), headers.as_mut_ptr(), DATAGRAMS as _, 0, std::ptr::null_mut())
        };
        let received = usize::try_from(received).map_err(|_| io::Error::last_os_error())?;
        self.lengths
            .extend(headers[..received].iter().map(|header| (header.msg_len as usize, header.msg_hdr.msg_namelen)));
        Ok(())
    }

    /// If not, the socket's queue is empty.
    pub fn is_full(&self) -> bool {
        self.lengths.len() == DATAGRAMS
    }

    pub fn payloads(&self) -> impl Iterator<Item = &[u8]> {
        self.payloads.chunks(DATAGRAM_SIZE).zip(&self.lengths).map(|(payload, (length, _))| &payload[..*length])
    }

    #[expect(unsafe_code, reason = "reads the addresses that recvmmsg wrote")]
    pub fn senders(&self) -> impl Iterator<Item = Option<SocketAddr>> {
        self.senders.iter().zip(&self.lengths).map(|(storage, (_, length))| {
            // SAFETY: the kernel wrote an address of this length there; a UDP datagram always has one.
            unsafe { SocketAddrAny::read(storage, *length) }.try_into().ok()
        })
    }
}
