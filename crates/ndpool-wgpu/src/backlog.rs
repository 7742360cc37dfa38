//! Bounds how far the host runs ahead of the GPU. Memory is freed only once the work that uses it is done.

use crate::error::{Error, Result};
use crate::gpu::{Gpu, lock};
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use wgpu::{CommandBuffer, SubmissionIndex};

/// The most submissions in flight.
const SUBMISSIONS: usize = 64;
/// The most bytes that were allocated for them, unless there are only [`ALWAYS`].
const BYTES: u64 = 64 << 20;
/// So many may always be in flight, so that the GPU has the next when it finishes one.
const ALWAYS: usize = 2;

#[derive(Default)]
pub(crate) struct Backlog {
    /// The bytes that were allocated since the last submission.
    pub allocated: u64,
    /// Those that may be in flight, oldest first, each with the bytes that were allocated for it.
    submissions: VecDeque<(SubmissionIndex, u64)>,
}

impl Gpu {
    /// Submits some commands and all pending writes, and waits for older work if there is too much of it.
    pub(crate) fn enqueue(&self, commands: Option<CommandBuffer>) -> Result<()> {
        // The guard reports why a submission was refused.
        let Some(index) = self.queue().submit(commands) else { return Ok(()) };
        let (mut backlog, mut awaited) = (lock(&self.shared.backlog), None);
        let Backlog { allocated, submissions } = &mut *backlog;
        submissions.push_back((index, std::mem::take(allocated)));
        while submissions.len() > SUBMISSIONS
            || (submissions.len() > ALWAYS && submissions.iter().map(|(_, bytes)| bytes).sum::<u64>() > BYTES)
        {
            awaited = submissions.pop_front();
        }
        drop(backlog);
        awaited.map_or(Ok(()), |(index, _)| self.wait(Some(index)))
    }

    /// Waits for a submission, by default the last.
    pub(crate) fn wait(&self, submission_index: Option<SubmissionIndex>) -> Result<()> {
        // `poll` panics if the driver reports a loss while it waits.
        let poll = || self.device().poll(wgpu::PollType::Wait { submission_index, timeout: None });
        catch_unwind(AssertUnwindSafe(poll)).ok().and_then(|waited| waited.ok()).map(drop).ok_or(Error::Lost)
    }
}
