//! What one process sends another over a Unix socket: a length, JSON, and then the sockets that it names.

use std::collections::BTreeMap;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;

/// Linux passes at most 253 in one message.
const SOCKETS_A_MESSAGE: usize = 250;
const SPACE: usize = rustix::cmsg_space!(ScmRights(SOCKETS_A_MESSAGE));
const MAX_HEAD: u32 = 64 << 20;

/// A message that is sent may borrow its sockets, so sending needs no files.
#[derive(Debug)]
pub struct HandoverMessage<S = OwnedFd> {
    pub facts: Value,
    pub sockets: BTreeMap<String, Vec<S>>,
}

/// The JSON part of a message. A later release must be able to read it.
#[derive(Serialize, Deserialize)]
struct Head {
    facts: Value,
    counts: BTreeMap<String, usize>,
}

impl<S: AsFd> HandoverMessage<S> {
    pub async fn send(&self, stream: &mut UnixStream) -> io::Result<()> {
        let counts = self.sockets.iter().map(|(name, sockets)| (name.clone(), sockets.len())).collect();
        let head = serde_json::to_vec(&Head { facts: self.facts.clone(), counts })?;
        stream.write_u32(head.len() as u32).await?;
        stream.write_all(&head).await?;
        for batch in self.sockets.values().flatten().map(AsFd::as_fd).collect::<Vec<_>>().chunks(SOCKETS_A_MESSAGE) {
            let send = || {
                let mut space = [MaybeUninit::uninit(); SPACE];
                let mut control = SendAncillaryBuffer::new(&mut space);
                control.push(SendAncillaryMessage::ScmRights(batch));
                Ok(sendmsg(&*stream, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL)?)
            };
            stream.async_io(Interest::WRITABLE, send).await?;
        }
        Ok(())
    }
}

impl HandoverMessage {
    pub fn without_sockets(facts: Value) -> Self {
        Self { facts, sockets: BTreeMap::new() }
    }

    pub async fn receive(stream: &mut UnixStream) -> io::Result<Self> {
        let mut head = vec![0; stream.read_u32().await?.min(MAX_HEAD) as usize];
        stream.read_exact(&mut head).await?;
        let Head { facts, counts } = serde_json::from_slice(&head)?;
        let (due, mut all) = (counts.values().sum::<usize>(), Vec::new());
        for _ in 0..due.div_ceil(SOCKETS_A_MESSAGE) {
            let receive = || {
                let mut space = [MaybeUninit::uninit(); SPACE];
                let mut control = RecvAncillaryBuffer::new(&mut space);
                if recvmsg(&*stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?.bytes
                    == 0
                {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                if let Some(RecvAncillaryMessage::ScmRights(sockets)) = control.drain().next() {
                    all.extend(sockets);
                }
                Ok(())
            };
            stream.async_io(Interest::READABLE, receive).await?;
        }
        if all.len() != due {
            return Err(io::Error::other(format!(
                "only {} of {due} sockets arrived; raise the limit on open files",
                all.len()
            )));
        }
        let mut all = all.into_iter();
        Ok(Self {
            facts,
            sockets: counts.into_iter().map(|(name, count)| (name, all.by_ref().take(count).collect())).collect(),
        })
    }
}
