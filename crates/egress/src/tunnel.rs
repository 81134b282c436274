//! Moves bytes both ways between the command and a server.

use std::io;
use std::os::fd::OwnedFd;

use hyper::body::Bytes;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use nix::unistd::{pipe2, read, write};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::server::Upload;
use super::socket::Socket;

const BUFFER: usize = 16 << 10;
/// A stream that has moved this much gets a pipe of this size, and is spliced.
const BULK: usize = 1 << 20;
/// All of a user's programs share one small quota of pipe memory.
static WIDE_PIPES: Semaphore = Semaphore::const_new(8);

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
    inside.while_wanted(async { tokio::try_join!(up, copy(&outside, inside, greeting)) }).await;
}

async fn copy(from: &Socket, to: &Socket, first: Bytes) -> io::Result<()> {
    to.send(first.len(), |done, most| write(to, &first[done..][..most])).await?;
    drop(first);
    let (mut copied, mut buffer) = (0, Vec::new());
    loop {
        // The buffer is made late, so that an idle connection has none.
        let take = |most| {
            buffer.resize(BUFFER, 0);
            read(from, &mut buffer[..most])
        };
        let length = from.receive(BUFFER, take).await?;
        if length == 0 {
            return to.finish();
        }
        copied += to.send(length, |done, most| write(to, &buffer[done..][..most])).await?;
        if copied >= BULK {
            copied = 0;
            if let Some(pipe) = Pipe::wide() {
                from.expect_bulk();
                pipe.splice(from, to).await?;
            }
        }
    }
}

struct Pipe {
    ends: (OwnedFd, OwnedFd),
    _quota: SemaphorePermit<'static>,
}

impl Pipe {
    fn wide() -> Option<Self> {
        let pipe =
            Self { _quota: WIDE_PIPES.try_acquire().ok()?, ends: pipe2(OFlag::O_CLOEXEC).ok()? };
        fcntl(&pipe.ends.0, FcntlArg::F_SETPIPE_SZ(BULK as i32)).ok().and(Some(pipe))
    }

    /// Returns at the end of the stream or at urgent data, which only `read` tells apart or passes.
    async fn splice(self, from: &Socket, to: &Socket) -> io::Result<()> {
        let ((out, into), flags) =
            (&self.ends, SpliceFFlags::SPLICE_F_NONBLOCK | SpliceFFlags::SPLICE_F_MOVE);
        let once = |most| splice(from, None, into, None, most, flags);
        let take = |most| match once(most) {
            Err(Errno::EAGAIN) => from.peek().and_then(|_| {
                once(most).or_else(|error| if error == Errno::EAGAIN { Ok(0) } else { Err(error) })
            }),
            moved => moved,
        };
        while let length @ 1.. = from.receive(BULK, take).await? {
            to.send(length, |_, most| splice(out, None, to, None, most, flags)).await?;
        }
        Ok(())
    }
}
