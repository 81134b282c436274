//! A CLI that was started before its call. It has tokens for the texts, so it runs up to its request,
//! which the broker holds until they come.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::SetOnce;

use crate::host::Seen;
use crate::runner::AuditEvent;
use crate::runner::channel::{Report, Texts};
use crate::runner::wire::StandIn;

/// Where the broker finds the texts.
pub struct Placeholders {
    pub tokens: [String; 2],
    pub texts: Arc<SetOnce<[StandIn; 2]>>,
}

impl Placeholders {
    pub fn stand_ins(&self, Texts { prompt, system_prompt }: Texts) -> [StandIn; 2] {
        let [first, second] = self.tokens.clone();
        [StandIn { token: first, text: prompt }, StandIn { token: second, text: system_prompt }]
    }

    pub fn fill(&self, texts: Texts) {
        let _ = self.texts.set(self.stand_ins(texts));
    }
}

pub struct Waiting {
    pub placeholders: Placeholders,
    pub seen: Seen,
    /// As it will be if the call is taken.
    pub audit: AuditEvent,
    pub timeout: Duration,
}

impl Waiting {
    /// Takes the call, unless a file that the sandbox rests on has changed. The runner is told before
    /// the request can leave, since otherwise it makes the call again.
    pub async fn take(self, line: &[u8], reports: &mut OwnedWriteHalf) -> Option<Instant> {
        let deadline = Instant::now() + self.timeout;
        let texts = serde_json::from_slice(line).ok().filter(|_| self.seen.is_current())?;
        let mut report = Vec::new();
        Report::Starting(self.audit.into()).write_to(&mut report);
        reports.write_all(&report).await.ok()?;
        self.placeholders.fill(texts);
        Some(deadline)
    }
}
