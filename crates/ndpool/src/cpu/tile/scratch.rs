//! Memory that a run works in.

use super::pass::TiledPass;
use super::prefetch::Prefetcher;
use crate::array::{Result, reserve};
use crate::cpu::bounds::grant;
use crate::cpu::threads::Checkpoint;
use crate::geometry::WindowTable;
use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The bytes that a thread keeps between calls, and more for each worker: about the buffers of a usual tile.
const KEPT_SCRATCH: usize = 4 << 20;
const KEPT_SCRATCH_PER_WORKER: usize = 128 << 10;
/// The gap after each buffer, which keeps a load from one from looking like a store to the next.
const BUFFER_GAP: usize = 1024;
/// With debug checks on, the first bytes of each gap hold this value. They are as many as four of the widest vectors.
const CANARY: u8 = 0xA5;
const GUARDED: usize = 256;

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
    pub(crate) fn prepare(&mut self, pass: &TiledPass, workers: usize) -> Result<()> {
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
            workspace.caches.iter_mut().zip(&pass.steps).try_for_each(|(cache, step)| step.action.reserve(cache))?;
        }
        Ok(())
    }

    /// Arrays with room for these numbers of bytes.
    pub(crate) fn temporaries(&mut self, bytes: impl Iterator<Item = usize>) -> Result<Vec<*mut [u8]>> {
        let reserved = |(number, bytes)| {
            self.temporaries.resize_with(self.temporaries.len().max(number + 1), Memory::default);
            Memory::reserve(&mut self.temporaries[number], bytes)
        };
        bytes.enumerate().map(reserved).collect()
    }

    /// A worker's memory, laid out for a pass that it was [prepared](Self::prepare) for.
    pub(crate) fn workspace(&self, worker: usize, pass: &TiledPass) -> MutexGuard<'_, Workspace> {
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
pub(crate) struct Workspace {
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
pub(crate) struct StepCache {
    /// The ranges that the step's table or list was made for.
    pub ranges: Vec<Range<usize>>,
    /// Passes take turns with a cache, so it keeps lists of each type that it has been asked for.
    lists: Vec<Box<dyn Lists>>,
}

/// The lists that a loop fills for each tile. They are kept, so that a run need not allocate.
pub(crate) trait Lists: Any + Send {
    /// The bytes that they have allocated.
    fn bytes(&self) -> usize;
}

impl<T: Send + 'static> Lists for Vec<T> {
    fn bytes(&self) -> usize {
        allocated(self)
    }
}

impl Lists for WindowTable {
    fn bytes(&self) -> usize {
        self.bytes()
    }
}

impl StepCache {
    #[inline]
    pub fn lists<L: Lists + Default>(&mut self) -> &mut L {
        let known = self.lists.iter().position(|lists| (&**lists as &dyn Any).is::<L>());
        let place = known.unwrap_or_else(|| {
            self.lists.push(Box::new(L::default()));
            self.lists.len() - 1
        });
        (&mut *self.lists[place] as &mut dyn Any).downcast_mut().expect("those lists have this type")
    }

    fn bytes(&self) -> usize {
        allocated(&self.ranges) + self.lists.iter().map(|lists| lists.bytes()).sum::<usize>()
    }
}

/// The bytes that a list has allocated.
pub(crate) fn allocated<T>(list: &Vec<T>) -> usize {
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
        // SAFETY: the gaps lie in the memory, as has just been asserted, and no buffer has them.
        self.gaps().for_each(|gap| unsafe { gap.write([CANARY; GUARDED]) });
        (self.pass, self.visited) = (pass.id, 0);
    }

    /// The start of a buffer, checked to have room for `bytes`.
    pub fn buffer(&mut self, buffer: usize, bytes: usize) -> *mut u8 {
        let Range { start, end } = self.buffers[buffer];
        assert!(bytes <= end - start, "a tile outgrew its buffer");
        let start = self.memory.start().wrapping_add(start);
        grant(start.addr()..start.addr() + bytes);
        start
    }

    /// A whole buffer, for a kernel that checks for itself that it has the room it needs.
    pub fn room(&mut self, buffer: usize) -> *mut [u8] {
        let bytes = self.buffers[buffer].len();
        std::ptr::slice_from_raw_parts_mut(self.buffer(buffer, bytes), bytes)
    }

    /// With debug checks on, the bytes just after each buffer. All buffers are one allocation, so no sanitizer would see
    /// one run into the next.
    fn gaps(&mut self) -> impl Iterator<Item = *mut [u8; GUARDED]> {
        let start = self.memory.start();
        self.buffers.iter().filter(|_| cfg!(debug_checks)).map(move |buffer| start.wrapping_add(buffer.end).cast())
    }

    /// With debug checks on, panics if a step has written past the end of a buffer.
    pub fn check_gaps(&mut self) {
        // SAFETY: `lay_out` has written each gap.
        let are_intact = self.gaps().all(|gap| unsafe { gap.read() } == [CANARY; GUARDED]);
        assert!(are_intact, "a step has overrun its buffer");
    }
}

/// Uninitialised bytes, aligned to a cache line.
#[derive(Default)]
pub(crate) struct Memory(Vec<CacheLine>);

#[repr(align(64))]
struct CacheLine {
    _bytes: [u8; 64],
}

impl Memory {
    fn bytes(&self) -> usize {
        allocated(&self.0)
    }

    /// Makes room for `bytes`, and returns them. If that takes growing, the contents are lost.
    pub fn reserve(&mut self, bytes: usize) -> Result<*mut [u8]> {
        if self.bytes() < bytes {
            self.0 = Vec::new();
            self.0 = reserve(bytes.div_ceil(size_of::<CacheLine>()))?;
        }
        Ok(std::ptr::slice_from_raw_parts_mut(self.start(), bytes))
    }

    fn start(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}

#[test]
#[cfg(debug_checks)]
#[should_panic(expected = "has overrun its buffer")]
fn a_planted_overrun_of_a_buffer_is_found() {
    let axes = vec![crate::geometry::Axis::identity(1)];
    let tiling = super::pass::Tiling::new(&axes, vec![1]);
    let pass = TiledPass { buffers: vec![100, 100], ..TiledPass::new(axes, tiling, 0.0) };
    let mut scratch = Scratch::new();
    scratch.prepare(&pass, 1).unwrap();
    let mut workspace = scratch.workspace(0, &pass);
    // SAFETY: the byte after the first buffer is in the gap, and so in the same allocation.
    unsafe { workspace.buffer(0, 100).write_bytes(0, 101) };
    workspace.check_gaps();
}
