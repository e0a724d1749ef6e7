//! Why a connection or a flow has ended, for the debug log.

use std::fmt;
use std::io::ErrorKind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CloseReason {
    ClientClosed,
    MemberClosed,
    Reset,
    /// Reading or writing has failed, or a response was cut short.
    Failed(ErrorKind),
    BadRequest,
    UploadRefused,
    HandshakeFailed,
    AnsweredChallenge,
    NoRoute,
    NoMember,
    Idle,
    DrainOver,
    Barred,
    ClientCaChanged,
    OwnerChanged,
    ProtocolChanged,
    ListenerClosed,
    AddressRemoved,
    AddressMoved,
    ClientUnreachable,
    /// A UDP flow has made room for a newer one, or moves to another member.
    Replaced,
    MemberUnreachable,
    HandedOver,
}

impl fmt::Display for CloseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ClientClosed => "the client closed it",
            Self::MemberClosed => "the member closed it",
            Self::Reset => "one side reset it",
            Self::Failed(kind) => return write!(f, "a transfer failed: {kind}"),
            Self::BadRequest => "a request was malformed, too large or stalled",
            Self::UploadRefused => "a guard refused a request before its body was read",
            Self::HandshakeFailed => "the TLS handshake failed",
            Self::AnsweredChallenge => "it was only for an ACME challenge",
            Self::NoRoute => "no host or route takes its server name",
            Self::NoMember => "no member accepted it",
            Self::Idle => "the idle timeout passed",
            Self::DrainOver => "its member was removed, and the drain timeout passed",
            Self::Barred => "the listener's access rules or TLS settings bar the client",
            Self::ClientCaChanged => "its host verifies clients by other CAs now",
            Self::OwnerChanged => "another owner has taken its port or its host",
            Self::ProtocolChanged => "the listener speaks another protocol now",
            Self::ListenerClosed => "its listener was removed, or this process is stopping or handing over",
            Self::AddressRemoved => "its address was removed",
            Self::AddressMoved => "another machine holds its address now",
            Self::ClientUnreachable => "its address has moved, and the client's packets no longer arrive",
            Self::Replaced => "a newer flow took its place",
            Self::MemberUnreachable => "the member is unreachable",
            Self::HandedOver => "it goes on in the next process",
        })
    }
}
