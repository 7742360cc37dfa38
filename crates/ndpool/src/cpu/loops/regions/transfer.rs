//! Copies some channels between a batch and a buffer, in which they lie side by side.

use super::volume;
use crate::cpu::bounds::Reach;
use crate::cpu::tile::cursor::{Cursor, Loop};
use crate::cpu::tile::nest::Nest;
use crate::cpu::tile::prefetch::{Prefetcher, Stretches};
use crate::cpu::tile::transpose::Copier;
use crate::geometry::{Bounds, REGION_AXES, product};
use std::ops::Range;

/// An `(images or boxes, channels, *spatial)` array: its cell whose indices are all 0, and its strides in cells.
#[derive(Clone, Copy, Debug)]
pub struct RawBatch<'a> {
    #[allow(missing_docs)]
    pub start: *mut u8,
    #[allow(missing_docs)]
    pub strides: &'a [isize],
}

impl RawBatch<'_> {
    /// The addresses of its cells of `size` bytes, given its entries, its channels and its spatial lengths.
    pub(crate) fn memory(&self, outer: [usize; 2], spatial: &[usize; REGION_AXES], size: usize) -> Range<usize> {
        let lens = outer.iter().chain(&spatial[REGION_AXES + 2 - self.strides.len()..]);
        let along =
            |reach: Reach, (&len, stride): (&usize, &isize)| reach.along(len, stride.wrapping_mul(size as isize));
        lens.zip(self.strides).fold(Reach::of(self.start), along).memory(size)
    }
}

/// A copy between a buffer and a job's channels of some cells, in any entry of a batch.
pub(crate) struct Transfer<'a> {
    copier: &'a Copier,
    nest: Nest,
    /// Its first cell in the first entry, and the bytes from one entry to the next.
    first: *mut u8,
    pitch: isize,
    /// Its cells, in all channels.
    pub len: usize,
    /// Whether it writes the batch.
    pub stores: bool,
    /// What to prefetch. For a batch with gaps that is wrong, which does no harm.
    if_dense: Stretches,
}

impl<'a> Transfer<'a> {
    pub fn new(copier: &'a Copier, batch: RawBatch<'_>, channels: &Range<usize>, cells: &Bounds, stores: bool) -> Self {
        let lanes = channels.len();
        let size = copier.size as isize;
        let spatial = batch.strides[2..].iter().rev().zip(cells.iter().zip(dense(cells, lanes * copier.size)).rev());
        let first = spatial.clone().map(|(stride, (cells, _))| stride.wrapping_mul(cells.start as isize));
        let first = first.fold(channels.start as isize * batch.strides[1], isize::wrapping_add);
        let level = |len, stride: isize, own| match stride.wrapping_mul(size) {
            stride if stores => Loop::new(len, own, stride),
            stride => Loop::new(len, stride, own),
        };
        let mut loops: Vec<Loop> = spatial.map(|(&stride, (cells, own))| level(cells.len(), stride, own)).collect();
        loops.push(level(lanes, batch.strides[1], size));
        loops.sort_by_key(|level| std::cmp::Reverse(level.dst.unsigned_abs()));
        let mut nest = Nest::default();
        loops.into_iter().for_each(|level| nest.push(level));
        let (pitch, run, runs) = match batch.strides[1] {
            1 => (batch.strides[batch.strides.len() - 1], lanes, volume(cells)),
            channel => (channel, volume(cells), lanes),
        };
        Self {
            copier,
            nest,
            first: batch.start.wrapping_offset(first.wrapping_mul(size)),
            pitch: batch.strides[0].wrapping_mul(size),
            len: volume(cells) * lanes,
            stores,
            if_dense: Stretches { start: 0, run: run * copier.size, pitch: pitch.wrapping_mul(size), runs },
        }
    }

    fn start(&self, entry: usize) -> *mut u8 {
        self.first.wrapping_offset(self.pitch.wrapping_mul(entry as isize))
    }

    pub fn stretches(&self, entry: usize) -> Stretches {
        Stretches { start: self.start(entry).addr(), ..self.if_dense }
    }

    /// # Safety
    /// The batch has the cells, and the buffer room for them.
    pub unsafe fn run(&self, entry: usize, buffer: *mut u8, prefetcher: &mut Prefetcher) {
        let array = self.start(entry);
        let at = if self.stores { Cursor::new(buffer, array) } else { Cursor::new(array, buffer) };
        // SAFETY: the nest is those cells on both sides.
        unsafe { self.nest.clone().copy(at, self.copier, prefetcher) }
    }
}

/// The strides of some cells in a buffer, each of which has these bytes.
pub(crate) fn dense(cells: &Bounds, bytes: usize) -> [isize; REGION_AXES] {
    std::array::from_fn(|axis| (product(cells[axis + 1..].iter().map(Range::len)) * bytes) as isize)
}
