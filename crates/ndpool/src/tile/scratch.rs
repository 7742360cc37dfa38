//! Memory that a run works in.

use super::scans::Table;
use crate::error::{Result, reserve};
use crate::kernel::ahead::Ahead;
use crate::kernel::select::Hop;
use crate::kernel::stencil::Tap;
use crate::plan::step::Sweep;
use crate::threads::Checkpoint;
use std::fmt;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Memory for running plans: a few cache-sized buffers for each thread.
///
/// It grows to what a plan needs, and any plan can use it next, so keep one to run without allocating.
#[derive(Default)]
pub struct Scratch {
    workspaces: Vec<Padded>,
    temporaries: Vec<Memory>,
}

#[derive(Default)]
#[repr(align(128))]
struct Padded(Mutex<Workspace>);

impl Scratch {
    /// Scratch that has no memory yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lends this thread's own scratch, which keeps a few megabytes for the next call.
    #[doc(hidden)]
    pub fn with_local<R>(run: impl FnOnce(&mut Self) -> R) -> R {
        thread_local!(static LOCAL: std::cell::Cell<Option<Box<Scratch>>> = const { std::cell::Cell::new(None) });
        // A thread that is shutting down has none.
        let mut scratch = LOCAL.try_with(std::cell::Cell::take).ok().flatten().unwrap_or_default();
        let result = run(&mut scratch);
        scratch.trim();
        let _ = LOCAL.try_with(|local| local.set(Some(scratch)));
        result
    }

    /// Frees what does not fit in a few megabytes.
    fn trim(&mut self) {
        /// The bytes that are kept, and those that are added for each worker: about the buffers of a usual tile.
        const KEPT: usize = 4 << 20;
        const KEPT_PER_WORKER: usize = 128 << 10;
        let mut room = KEPT + KEPT_PER_WORKER * self.workspaces.len();
        let mut fits = |bytes: usize| room.checked_sub(bytes).map(|left| room = left).is_some();
        self.workspaces.retain_mut(|workspace| fits(workspace.get_mut().bytes()));
        self.temporaries.retain(|memory| fits(memory.bytes()));
    }

    /// Makes room for `workers` threads to run `sweep`.
    pub(super) fn prepare(&mut self, sweep: &Sweep, workers: usize) -> Result<()> {
        if self.workspaces.len() < workers {
            self.workspaces.resize_with(workers, Padded::default);
        }
        let bytes = sweep.buffers.iter().fold(0usize, |total, &bytes| total.saturating_add(spaced(bytes)));
        for workspace in self.workspaces[..workers].iter_mut().map(Padded::get_mut) {
            workspace.visited = 0;
            if workspace.memory.bytes() < bytes {
                workspace.sweep = 0;
                workspace.memory.grow(bytes)?;
            }
        }
        Ok(())
    }

    /// Arrays with room for these numbers of bytes.
    pub(super) fn temporaries(&mut self, bytes: &[usize]) -> Result<Vec<*mut u8>> {
        self.temporaries.resize_with(bytes.len().max(self.temporaries.len()), Memory::default);
        self.temporaries
            .iter_mut()
            .zip(bytes)
            .map(|(memory, &bytes)| memory.grow(bytes).map(|()| memory.start()))
            .collect()
    }

    /// A worker's memory, laid out for a sweep that it was [prepared](Self::prepare) for.
    pub(super) fn workspace(&self, worker: usize, sweep: &Sweep) -> MutexGuard<'_, Workspace> {
        let mut workspace = self.workspaces[worker].lock();
        if workspace.sweep != sweep.id {
            workspace.lay_out(sweep);
        }
        workspace
    }
}

impl Padded {
    fn get_mut(&mut self) -> &mut Workspace {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock(&self) -> MutexGuard<'_, Workspace> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Scratch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scratch").finish_non_exhaustive()
    }
}

/// The room for a buffer. The gap after it keeps a load from one buffer from looking like a store to the next.
fn spaced(bytes: usize) -> usize {
    bytes.saturating_add(1024 + 63) & !63
}

/// One thread's buffers, and what it remembers from tile to tile.
#[derive(Default)]
pub(super) struct Workspace {
    sweep: u64,
    memory: Memory,
    buffers: Vec<Range<usize>>,
    /// One for each step.
    pub notes: Vec<Notes>,
    pub ahead: Ahead,
    pub checkpoint: Checkpoint,
    /// The tiles that it has had in this run of the sweep, and the streams that they have found out of the cache.
    pub visited: usize,
    pub cold: [bool; Ahead::STREAMS],
}

/// What a step keeps for the next tile that looks the same.
#[derive(Default)]
pub(super) struct Notes {
    /// The ranges that the step's field or table was made for.
    pub ranges: Vec<Range<usize>>,
    pub table: Table,
    pub taps: Vec<Tap>,
    pub offsets: Vec<isize>,
    pub hops: Vec<Hop>,
}

impl Notes {
    fn bytes(&self) -> usize {
        // No `..` here, so that a new list cannot be overlooked.
        let Self { ranges, table, taps, offsets, hops } = self;
        allocated(ranges) + table.bytes() + allocated(taps) + allocated(offsets) + allocated(hops)
    }
}

/// The bytes that a list has allocated.
pub(super) fn allocated<T>(list: &Vec<T>) -> usize {
    list.capacity() * size_of::<T>()
}

impl Workspace {
    fn bytes(&self) -> usize {
        self.memory.bytes() + self.notes.iter().map(Notes::bytes).sum::<usize>()
    }

    fn lay_out(&mut self, sweep: &Sweep) {
        let mut end = 0;
        self.buffers.clear();
        for &bytes in &sweep.buffers {
            self.buffers.push(end..end + bytes);
            end += spaced(bytes);
        }
        assert!(end <= self.memory.bytes(), "the workspace was prepared for this sweep");
        self.notes.resize_with(sweep.steps.len().max(self.notes.len()), Notes::default);
        self.notes.iter_mut().for_each(|notes| notes.ranges.clear());
        (self.sweep, self.visited) = (sweep.id, 0);
    }

    /// The start of a buffer, checked to have room for `bytes`.
    pub fn buffer(&mut self, buffer: usize, bytes: usize) -> *mut u8 {
        let Range { start, end } = self.buffers[buffer];
        assert!(bytes <= end - start, "a tile outgrew its buffer");
        self.memory.start().wrapping_add(start)
    }
}

/// Uninitialised bytes, aligned to a cache line.
#[derive(Default)]
struct Memory(Vec<Line>);

#[repr(align(64))]
struct Line {
    _bytes: [u8; 64],
}

impl Memory {
    fn bytes(&self) -> usize {
        allocated(&self.0)
    }

    /// Makes room for `bytes`. If that takes growing, the contents are lost.
    fn grow(&mut self, bytes: usize) -> Result<()> {
        if self.bytes() < bytes {
            self.0 = Vec::new();
            self.0 = reserve(bytes.div_ceil(size_of::<Line>()))?;
        }
        Ok(())
    }

    fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}
