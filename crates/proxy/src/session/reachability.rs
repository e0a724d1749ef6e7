//! Tests whether a client's packets still arrive, with TCP's keep-alive probes.
//!
//! A client answers a probe to whichever machine holds the address. If that one doesn't pass the answer on, it resets
//! the client, so the test closes that side too.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::rc::{Rc, Weak};
use std::time::Duration;

use loadline_members::Moment;
use rustix::net::sockopt;

use super::{CloseReason, Session};
use crate::tcp::reset_on_close;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// A client that has been silent for this long has missed a probe.
const SILENCE: Duration = Duration::from_millis(1900);
/// This is a little longer, since packets may still arrive as the test begins.
const TEST_TIME: Duration = Duration::from_millis(2300);

/// The sessions under test, each with the time at which its test ends.
#[derive(Default)]
pub(super) struct ClientTests(RefCell<Vec<(Weak<Session>, Moment)>>);

impl ClientTests {
    /// A session that is under test already is left to that test.
    pub fn begin(&self, session: &Rc<Session>) {
        let start =
            |socket: BorrowedFd<'_>| sockopt::socket_keepalive(socket) == Ok(false) && start_probes(socket).is_ok();
        if with_socket(session, start) == Some(true) {
            self.0.borrow_mut().push((Rc::downgrade(session), Moment::now() + TEST_TIME));
        }
    }

    /// Ends the tests that are due, and resets the sessions that have failed them.
    pub fn conclude(&self, now: Moment) {
        let tests = &mut *self.0.borrow_mut();
        for session in tests.extract_if(.., |(_, due)| *due <= now).filter_map(|(session, _)| session.upgrade()) {
            let is_silent = |socket: BorrowedFd<'_>| silence(socket).is_ok_and(|silence| silence >= SILENCE);
            if with_socket(&session, is_silent) == Some(true) {
                with_socket(&session, |socket| reset_on_close(socket));
                session.end(CloseReason::ClientUnreachable);
            } else {
                with_socket(&session, |socket| sockopt::set_socket_keepalive(socket, false));
            }
        }
        if tests.is_empty() {
            tests.shrink_to_fit();
        }
    }
}

#[expect(unsafe_code, reason = "lends a descriptor to system calls")]
fn with_socket<T>(session: &Session, call: impl FnOnce(BorrowedFd<'_>) -> T) -> Option<T> {
    // SAFETY: the session's task owns the socket, and closes it in the same turn in which the session closes, which
    // clears this number. That task runs on this thread, so not during the call.
    Some(session.socket.get())
        .filter(|socket| *socket >= 0)
        .map(|socket| call(unsafe { BorrowedFd::borrow_raw(socket) }))
}

fn start_probes(socket: BorrowedFd<'_>) -> io::Result<()> {
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepintvl(socket, PROBE_INTERVAL)?;
    Ok(sockopt::set_tcp_keepidle(socket, PROBE_INTERVAL)?)
}

/// The time since the peer's last packet.
#[expect(unsafe_code, reason = "no safe wrapper has TCP_INFO")]
fn silence(socket: BorrowedFd<'_>) -> io::Result<Duration> {
    let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: zeroes are valid in every field, and the kernel writes at most `length` bytes.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let place = (&raw mut info).cast();
        (libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, place, &raw mut length) == 0)
            .then_some(info)
    };
    let info = info.ok_or_else(io::Error::last_os_error)?;
    Ok(Duration::from_millis(info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv).into()))
}
