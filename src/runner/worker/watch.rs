//! Feeds the CLI, reads all that is said about the call, and kills the CLI once that settles it.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{interval, sleep_until};

use super::judge::Judge;
use super::login::Login;
use super::waiting::Waiting;
use crate::runner::Error;
use crate::runner::facts::Fact;

/// How long a CLI has to say more about a setback. OpenCode retries after two seconds.
const EXPLAINING: Duration = Duration::from_millis(1200);
/// How long a CLI that may be refreshing is spared, since the old token may be spent already.
const REFRESHING: Duration = Duration::from_millis(1500);
/// How soon a refreshed login is saved, for the calls that wait for it, and a held step is told.
const TICK: Duration = Duration::from_millis(50);

pub struct Watch<'a, 'job> {
    pub judge: &'a mut Judge<'job>,
    pub channel: &'a std::os::unix::net::UnixStream,
    pub unsent: &'a mut Vec<u8>,
    pub deadline: Instant,
    pub login: Option<&'a Login>,
    pub waiting: Option<Waiting>,
    /// What has come of the line after the job.
    pub next_line: Vec<u8>,
}

impl Watch<'_, '_> {
    /// Returns once the CLI is dead and its output has been read.
    pub fn run(
        self,
        pipes: [OwnedFd; 3],
        input: Vec<u8>,
        facts: mpsc::UnboundedReceiver<Fact>,
        died: oneshot::Receiver<()>,
        kill: Box<dyn Fn() + Send>,
    ) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let watched = runtime
            .and_then(|runtime| runtime.block_on(self.watch(pipes, &input, facts, died, &kill)));
        watched.inspect_err(|_| kill())
    }

    async fn watch(
        self,
        [stdin, stdout, stderr]: [OwnedFd; 3],
        mut input: &[u8],
        mut facts: mpsc::UnboundedReceiver<Fact>,
        mut died: oneshot::Receiver<()>,
        kill: &dyn Fn(),
    ) -> io::Result<()> {
        let Self { judge, channel, unsent, deadline, login, mut waiting, mut next_line } = self;
        channel.set_nonblocking(true)?;
        let (mut orders, mut reports) = UnixStream::from_std(channel.try_clone()?)?.into_split();
        let mut stdin = Some(Sender::from_owned_fd(stdin)?);
        let (stdout, stderr) = (Receiver::from_owned_fd(stdout)?, Receiver::from_owned_fd(stderr)?);
        let (mut buffer, mut open) = (vec![0; 64 << 10], [true; 2]);
        let (mut killed, mut dead, mut heard, mut written) = (false, false, true, 0);
        let mut settled: Option<Instant> = None;
        let (mut timer, mut tick) = (std::pin::pin!(sleep_until(deadline.into())), interval(TICK));

        while !dead || settled.is_none() && open != [false; 2] {
            stdin.take_if(|_| input.is_empty());
            if let Some(waiting) =
                waiting.take_if(|_| settled.is_none() && !dead && next_line.ends_with(b"\n"))
            {
                match waiting.take(&std::mem::take(&mut next_line), &mut reports).await {
                    Some(deadline) => {
                        timer.as_mut().reset(deadline.into());
                        judge.is_warm = true;
                    }
                    None => judge.fail(Error::cancelled()),
                }
            }
            let mut ready = None;
            tokio::select! {
                () = std::future::ready(()), if settled.is_none() && judge.is_settled() => {}
                read = orders.read_buf(&mut next_line), if settled.is_none() => if !matches!(read, Ok(1..)) {
                    judge.fail(Error::cancelled());
                },
                () = &mut timer, if settled.is_none() => judge.time_out(),
                Some(fact) = facts.recv() => judge.hear(fact),
                _ = stdout.readable(), if open[0] => ready = Some((0, &stdout)),
                _ = stderr.readable(), if open[1] => ready = Some((1, &stderr)),
                Some(fed) = async { Some(stdin.as_mut()?.write(input).await) } => input = &input[fed.unwrap_or(input.len())..],
                sent = reports.write(&unsent[written..]), if heard && written < unsent.len() => match sent {
                    Ok(length) => written += length,
                    Err(_) => heard = false,
                },
                _ = tick.tick(), if login.is_some() || judge.is_holding() => drop(login.map(Login::save)),
                _ = &mut died, if !dead => dead = true,
            }
            let read = ready.map(|(index, stream)| (index, stream.try_read(&mut buffer)));
            // What the broker saw comes before what the CLI made of it.
            std::iter::from_fn(|| facts.try_recv().ok()).for_each(|fact| judge.hear(fact));
            match read {
                Some((_, Err(error))) if error.kind() == ErrorKind::WouldBlock => {}
                Some((index, length)) => {
                    let length = length.unwrap_or(0);
                    open[index] = length > 0;
                    judge.read(index, &buffer[..length]);
                }
                None => {}
            }
            if written == unsent.len() {
                unsent.clear();
                written = 0;
                judge.tell(unsent, false);
            }
            if judge.is_impatient() {
                let sooner = timer.deadline().min((Instant::now() + EXPLAINING).into());
                timer.as_mut().reset(sooner);
            }
            if let Some(login) = login.filter(|_| judge.has_text()) {
                login.release();
            }
            settled = settled.or_else(|| judge.is_settled().then(Instant::now));
            let spared = |since: Instant| {
                judge.was_cut_off()
                    && login.is_some_and(Login::is_due)
                    && since.elapsed() < REFRESHING
            };
            if settled.is_some_and(|since| !spared(since)) && !std::mem::replace(&mut killed, true)
            {
                kill();
            }
        }
        // Dropping it would end our side of the channel.
        reports.forget();
        unsent.drain(..written);
        judge.tell(unsent, true);
        Ok(())
    }
}
