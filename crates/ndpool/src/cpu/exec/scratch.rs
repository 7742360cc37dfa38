//! Memory that a run works in.

use super::scans::WindowList;
use crate::array::{Result, make_room, reserve};
use crate::cpu::kernel::loops::fractional::FractionalTap;
use crate::cpu::kernel::loops::ranks::sides::Places;
use crate::cpu::kernel::loops::stencil::Tap;
use crate::cpu::kernel::prefetch::Prefetcher;
use crate::cpu::schedule::steps::{Action, RanksStep, TiledPass};
use crate::cpu::threads::Checkpoint;
use crate::cpu::tuning::{BUFFER_GAP, KEPT_SCRATCH, KEPT_SCRATCH_PER_WORKER};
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
        let mut room = KEPT_SCRATCH + KEPT_SCRATCH_PER_WORKER * self.workspaces.len();
        let mut fits = |bytes: usize| room.checked_sub(bytes).map(|left| room = left).is_some();
        self.workspaces.retain_mut(|workspace| fits(workspace.get_mut().bytes()));
        self.temporaries.retain(|memory| fits(memory.bytes()));
    }

    /// Makes room for `workers` threads to run `pass`.
    pub(super) fn prepare(&mut self, pass: &TiledPass, workers: usize) -> Result<()> {
        if self.workspaces.len() < workers {
            self.workspaces.resize_with(workers, Padded::default);
        }
        let bytes = pass.buffers.iter().fold(0usize, |total, &bytes| total.saturating_add(spaced(bytes)));
        for workspace in self.workspaces[..workers].iter_mut().map(Padded::get_mut) {
            workspace.visited = 0;
            if workspace.memory.bytes() < bytes {
                workspace.pass = 0;
                workspace.memory.reserve(bytes)?;
            }
            workspace.caches.resize_with(pass.steps.len().max(workspace.caches.len()), StepCache::default);
            workspace.caches.iter_mut().zip(&pass.steps).try_for_each(|(cache, step)| cache.prepare(&step.action))?;
        }
        Ok(())
    }

    /// Arrays with room for these numbers of bytes.
    pub(super) fn temporaries(&mut self, bytes: impl Iterator<Item = usize>) -> Result<Vec<*mut u8>> {
        let reserved = |(number, bytes)| {
            self.temporaries.resize_with(self.temporaries.len().max(number + 1), Memory::default);
            Memory::reserve(&mut self.temporaries[number], bytes)
        };
        bytes.enumerate().map(reserved).collect()
    }

    /// A worker's memory, laid out for a pass that it was [prepared](Self::prepare) for.
    pub(super) fn workspace(&self, worker: usize, pass: &TiledPass) -> MutexGuard<'_, Workspace> {
        let mut workspace = self.workspaces[worker].lock();
        if workspace.pass != pass.id {
            workspace.lay_out(pass);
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

/// The room for a buffer and the gap after it, in whole cache lines.
fn spaced(bytes: usize) -> usize {
    bytes.saturating_add(BUFFER_GAP + 63) & !63
}

/// One thread's buffers, and what it remembers from tile to tile.
#[derive(Default)]
pub(super) struct Workspace {
    pass: u64,
    memory: Memory,
    buffers: Vec<Range<usize>>,
    /// One for each step.
    pub caches: Vec<StepCache>,
    pub prefetcher: Prefetcher,
    pub checkpoint: Checkpoint,
    /// The tiles that it has had in this run of the pass, and the streams that they have found out of the cache.
    pub visited: usize,
    pub cold: [bool; Prefetcher::STREAMS],
}

/// What a step keeps for the next tile that looks the same.
#[derive(Default)]
pub(super) struct StepCache {
    /// The ranges that the step's table or list was made for.
    pub ranges: Vec<Range<usize>>,
    pub list: WindowList,
    pub taps: Vec<Tap>,
    pub places: Vec<usize>,
    pub offsets: Vec<isize>,
    pub listed_taps: Vec<FractionalTap>,
    pub outline: [Places; 3],
}

impl StepCache {
    /// Makes room for the lists that are as long as a window is large.
    fn prepare(&mut self, action: &Action) -> Result<()> {
        match action {
            Action::Stencil(step) => make_room(&mut self.taps, step.listed_taps),
            Action::Chords(step) => make_room(&mut self.taps, step.chords.parts.len()),
            Action::Ranks(RanksStep { outline: Some(outline), .. }) => self
                .outline
                .iter_mut()
                .zip(outline.most_places)
                .try_for_each(|(places, most)| make_room(&mut places.0, most)),
            _ => Ok(()),
        }
    }

    fn bytes(&self) -> usize {
        // No `..` here, so that a new list cannot be overlooked.
        let Self { ranges, list, taps, places, offsets, listed_taps, outline } = self;
        allocated(ranges)
            + list.bytes()
            + allocated(taps)
            + allocated(places)
            + allocated(offsets)
            + allocated(listed_taps)
            + outline.iter().map(|places| allocated(&places.0)).sum::<usize>()
    }
}

/// The bytes that a list has allocated.
pub(super) fn allocated<T>(list: &Vec<T>) -> usize {
    list.capacity() * size_of::<T>()
}

impl Workspace {
    fn bytes(&self) -> usize {
        self.memory.bytes() + self.caches.iter().map(StepCache::bytes).sum::<usize>()
    }

    fn lay_out(&mut self, pass: &TiledPass) {
        let mut end = 0;
        self.buffers.clear();
        for &bytes in &pass.buffers {
            self.buffers.push(end..end + bytes);
            end += spaced(bytes);
        }
        assert!(end <= self.memory.bytes(), "the workspace was prepared for this pass");
        self.caches.iter_mut().for_each(|caches| caches.ranges.clear());
        (self.pass, self.visited) = (pass.id, 0);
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
pub(super) struct Memory(Vec<CacheLine>);

#[repr(align(64))]
struct CacheLine {
    _bytes: [u8; 64],
}

impl Memory {
    fn bytes(&self) -> usize {
        allocated(&self.0)
    }

    /// Makes room for `bytes`, and returns their start. If that takes growing, the contents are lost.
    pub fn reserve(&mut self, bytes: usize) -> Result<*mut u8> {
        if self.bytes() < bytes {
            self.0 = Vec::new();
            self.0 = reserve(bytes.div_ceil(size_of::<CacheLine>()))?;
        }
        Ok(self.start())
    }

    fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}
