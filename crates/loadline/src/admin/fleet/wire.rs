//! One question and its answer between two machines, over TCP.
//!
//! Each side first sends a random number. Each message then has an HMAC, by a key made from the machines' secret, both
//! numbers and the name of the machine that answers. So no message can be replayed, or come from another machine.

use std::io;

use aws_lc_rs::hmac;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const NONCE: usize = 16;
const TAG: usize = 32;

#[derive(Clone, Copy)]
pub enum Side {
    Asking,
    Answering,
}

pub struct Session<S> {
    stream: S,
    key: hmac::Key,
    side: Side,
}

impl Side {
    fn other(self) -> Self {
        match self {
            Self::Asking => Self::Answering,
            Self::Answering => Self::Asking,
        }
    }

    /// The limit on the message that this side sends, in bytes.
    fn limit(self) -> usize {
        match self {
            Self::Asking => 4 << 10,
            Self::Answering => 64 << 20,
        }
    }
}

fn sign(key: &hmac::Key, parts: &[&[u8]]) -> hmac::Tag {
    let mut context = hmac::Context::with_key(key);
    parts.iter().for_each(|part| context.update(part));
    context.sign()
}

impl<S: AsyncRead + AsyncWrite + Unpin> Session<S> {
    /// `answering` is the name of the machine that answers.
    pub async fn open(mut stream: S, side: Side, secret: &[u8], answering: &str) -> io::Result<Self> {
        let (mut own, mut theirs) = ([0; NONCE], [0; NONCE]);
        aws_lc_rs::rand::fill(&mut own).map_err(|_| io::Error::other("there are no random numbers"))?;
        stream.write_all(&own).await?;
        stream.read_exact(&mut theirs).await?;
        let [first, second] = match side {
            Side::Asking => [own, theirs],
            Side::Answering => [theirs, own],
        };
        let key =
            sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), &[b"fleet view", &first, &second, answering.as_bytes()]);
        Ok(Self { stream, key: hmac::Key::new(hmac::HMAC_SHA256, key.as_ref()), side })
    }

    pub async fn send(&mut self, body: &[u8]) -> io::Result<()> {
        let tag = sign(&self.key, &[&[self.side as u8], body]);
        self.stream.write_all(&[&(body.len() as u64).to_be_bytes(), tag.as_ref(), body].concat()).await
    }

    pub async fn receive(&mut self) -> io::Result<Vec<u8>> {
        let (sender, length) = (self.side.other(), self.stream.read_u64().await?);
        if length > sender.limit() as u64 {
            return Err(io::Error::other("its message is too long"));
        }
        let (mut tag, mut body) = ([0; TAG], Vec::new());
        self.stream.read_exact(&mut tag).await?;
        (&mut self.stream).take(length).read_to_end(&mut body).await?;
        let expected = sign(&self.key, &[&[sender as u8], &body]);
        aws_lc_rs::constant_time::verify_slices_are_equal(expected.as_ref(), &tag)
            .map_err(|_| io::Error::other("its message is not signed with the machines' secret"))?;
        Ok(body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the machine `m1` with the secret `right` reads, when it is asked as `name` with `secret`.
    async fn question(secret: &[u8], name: &str, body: &[u8]) -> io::Result<Vec<u8>> {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (mut asking, mut answering) = tokio::try_join!(
            Session::open(near, Side::Asking, secret, name),
            Session::open(far, Side::Answering, b"right", "m1")
        )?;
        asking.send(body).await?;
        answering.receive().await
    }

    #[tokio::test]
    async fn a_question_needs_the_secret_and_the_machines_name_and_has_a_limit() {
        assert_eq!(question(b"right", "m1", b"?").await.unwrap(), b"?");
        assert!(question(b"wrong", "m1", b"?").await.is_err() && question(b"right", "m2", b"?").await.is_err());
        assert!(question(b"right", "m1", &[0; 5000]).await.is_err());
    }

    #[tokio::test]
    async fn a_question_that_is_sent_back_is_no_answer() {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (mut reader, mut writer) = tokio::io::split(far);
        tokio::spawn(async move { tokio::io::copy(&mut reader, &mut writer).await });
        let mut asking = Session::open(near, Side::Asking, b"right", "m1").await.unwrap();
        asking.send(b"?").await.unwrap();
        assert!(asking.receive().await.is_err());
    }
}
