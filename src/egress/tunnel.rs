//! Moves bytes both ways between the command and a server.

use std::future::poll_fn;
use std::io;
use std::os::fd::OwnedFd;

use hyper::body::Bytes;
use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use nix::unistd::{pipe2, read, write};
use tokio::io::Interest;

use super::server::Upload;
use super::socket::Socket;

const BUFFER: usize = 16 << 10;
/// A stream that has moved this much gets a pipe of this size, and is spliced.
const BULK: usize = 1 << 20;

/// Each end comes with the bytes that were read from it already. Nothing of the command's is
/// passed on before `check` returns them. A failure resets whichever has not been sent all.
pub(super) async fn run(
    inside: &Socket,
    (outside, greeting): (Socket, Bytes),
    check: impl Future<Output = io::Result<Bytes>>,
    upload: Upload,
) {
    let up = async {
        let _until_delivered = upload;
        copy(inside, &outside, check.await?).await
    };
    let _ = tokio::try_join!(up, copy(&outside, inside, greeting));
}

async fn copy(from: &Socket, to: &Socket, first: Bytes) -> io::Result<()> {
    send(to, first.len(), |done, most| write(&to.stream, &first[done..][..most])).await?;
    drop(first);
    let (mut total, mut pipe, mut buffer) = (0usize, None, Vec::new());
    loop {
        let length = match &pipe {
            Some((out, into)) => {
                let flags = SpliceFFlags::SPLICE_F_NONBLOCK | SpliceFFlags::SPLICE_F_MOVE;
                let length =
                    receive(from, BULK, |most| splice(&from.stream, None, into, None, most, flags))
                        .await?;
                send(to, length, |_, most| splice(out, None, &to.stream, None, most, flags)).await?
            }
            None => {
                let length = receive(from, BUFFER, |most| {
                    buffer.resize(BUFFER, 0);
                    read(&from.stream, &mut buffer[..most])
                });
                let length = length.await?;
                send(to, length, |done, most| write(&to.stream, &buffer[done..][..most])).await?
            }
        };
        if length == 0 {
            return to.finish();
        } else if total < BULK && total + length >= BULK {
            pipe = wide_pipe();
        }
        total = total.saturating_add(length);
    }
}

/// `None` once the user's quota of pipe memory is spent, when copying is faster.
fn wide_pipe() -> Option<(OwnedFd, OwnedFd)> {
    pipe2(OFlag::O_CLOEXEC)
        .ok()
        .filter(|(out, _)| fcntl(out, FcntlArg::F_SETPIPE_SZ(BULK as i32)).is_ok())
}

pub(super) async fn receive(
    from: &Socket,
    most: usize,
    mut take: impl FnMut(usize) -> nix::Result<usize>,
) -> io::Result<usize> {
    poll_fn(|context| from.poll_transfer(context, Interest::READABLE, most, &mut take)).await
}

async fn send(
    to: &Socket,
    length: usize,
    give: impl Fn(usize, usize) -> nix::Result<usize>,
) -> io::Result<usize> {
    let mut done = 0;
    while done < length {
        done += poll_fn(|context| {
            to.poll_transfer(context, Interest::WRITABLE, length - done, |most| give(done, most))
        })
        .await?;
    }
    Ok(length)
}
