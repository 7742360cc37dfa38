//! Windows that are not boxes.

use super::axis::Axis;
use super::dims::{dense_strides, product};
use crate::array::PerAxis;
use crate::op::bits;
use std::ops::Range;
use std::sync::Arc;

const WORD: usize = u64::BITS as usize;

/// Which taps of a kernel belong to its windows. Those are its *places*, which are counted row-major through the kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct Footprint {
    shape: Vec<usize>,
    strides: Vec<isize>,
    /// A bit for each tap.
    bits: Arc<[u64]>,
    area: usize,
}

impl Footprint {
    pub(crate) fn new(shape: Vec<usize>, places: impl IntoIterator<Item = usize>) -> Self {
        let bits = bits(product(shape.iter().copied()), places);
        Self::of_bits(shape, bits)
    }

    pub(super) fn of_bits(shape: Vec<usize>, bits: Arc<[u64]>) -> Self {
        let area = bits.iter().map(|word| word.count_ones() as usize).sum();
        Self { strides: dense_strides(&shape), shape, bits, area }
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of its places.
    pub(crate) fn area(&self) -> usize {
        self.area
    }

    /// The number of its kernel's taps.
    pub(crate) fn taps(&self) -> usize {
        product(self.shape.iter().copied())
    }

    /// The share of the kernel that it fills.
    pub(crate) fn share(&self) -> f32 {
        self.area as f32 / self.taps() as f32
    }

    /// The distance between places that are neighbours along a dim.
    pub(crate) fn stride(&self, dim: usize) -> usize {
        self.strides[dim] as usize
    }

    /// Which tap along one dim a place is.
    pub(crate) fn tap(&self, place: usize, dim: usize) -> usize {
        place / self.stride(dim) % self.shape[dim]
    }

    pub(crate) fn has(&self, place: usize) -> bool {
        self.bits[place / WORD] >> (place % WORD) & 1 == 1
    }

    pub(crate) fn places(&self) -> impl Iterator<Item = usize> {
        self.places_in(0..self.taps())
    }

    pub(crate) fn places_in(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        self.words_in(range).flat_map(|(first, word)| {
            let without_lowest = |rest: &u64| Some(rest & rest.wrapping_sub(1));
            let rests = std::iter::successors(Some(word), without_lowest).take_while(|&rest| rest != 0);
            rests.map(move |rest| first + rest.trailing_zeros() as usize)
        })
    }

    /// The bits of a range of places, a word at a time, each with the place of its lowest bit.
    fn words_in(&self, Range { start, end }: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
        (start / WORD..end.div_ceil(WORD)).filter(move |_| start < end).map(move |number| {
            let first = number * WORD;
            let before_end = u64::MAX >> (first + WORD).saturating_sub(end);
            (first, self.bits[number] & u64::MAX << start.saturating_sub(first) & before_end)
        })
    }

    /// How many places lie in a box, which has a range of taps along each dim.
    pub(crate) fn count_in(&self, taps: &[Range<usize>]) -> usize {
        self.count_from(0, 0, taps)
    }

    /// The same, given the `count` of another box. Where the two differ along one dim, only the difference is counted.
    pub(crate) fn recount_in(&self, taps: &[Range<usize>], other: &[Range<usize>], count: usize) -> usize {
        let mut differing = (0..other.len()).filter(|&dim| taps[dim] != other[dim]);
        let (Some(dim), None) = (differing.next(), differing.next()) else { return self.count_in(taps) };
        let (new, old) = (&taps[dim], &other[dim]);
        let mut slab: PerAxis<_> = taps.iter().cloned().collect();
        let mut between = |start, end| {
            slab[dim] = start..end;
            if start < end { self.count_in(&slab) } else { 0 }
        };
        count + between(new.start, old.start) + between(old.end, new.end)
            - between(old.start, new.start)
            - between(new.end, old.end)
    }

    /// The places of a box along the dims from `dim` on, where the earlier ones lead to `base`.
    fn count_from(&self, base: usize, dim: usize, taps: &[Range<usize>]) -> usize {
        let at = |tap: usize| base + tap * self.stride(dim);
        if (dim + 1..taps.len()).all(|inner| taps[inner].len() == self.shape[inner]) {
            let words = self.words_in(at(taps[dim].start)..at(taps[dim].end));
            return words.map(|(_, word)| word.count_ones() as usize).sum();
        }
        if taps[dim + 1..].iter().all(|inner| inner.len() == 1) {
            let inner: usize = (dim + 1..taps.len()).map(|inner| taps[inner].start * self.stride(inner)).sum();
            return taps[dim].clone().filter(|&tap| self.has(at(tap) + inner)).count();
        }
        taps[dim].clone().map(|tap| self.count_from(at(tap), dim + 1, taps)).sum()
    }

    /// Whether some place is a real cell in all windows, so that none is empty.
    pub(crate) fn fills_every_window(&self, axes: &[Axis]) -> bool {
        let always_real = |axis: &Axis| axis.taps(0, false).start..axis.taps(axis.count - 1, false).end;
        self.count_in(&axes.iter().map(always_real).collect::<PerAxis<_>>()) > 0
    }

    /// The places that have none so many taps further along a dim.
    pub(crate) fn lacking_neighbour(&self, dim: usize, taps: isize) -> impl Iterator<Item = usize> {
        // Within such a slab, a step along the dim is always the same distance.
        let slab = self.shape[dim] * self.stride(dim);
        let distance = taps.saturating_mul(self.strides[dim]);
        (0..self.taps()).step_by(slab).flat_map(move |start| {
            let is_there = move |neighbour: usize| (start..start + slab).contains(&neighbour) && self.has(neighbour);
            self.places_in(start..start + slab)
                .filter(move |place| !place.checked_add_signed(distance).is_some_and(is_there))
        })
    }

    /// The same with its dims in another order. `None` adds one of one tap, and only such may be left out.
    pub(crate) fn arranged(&self, dims: impl IntoIterator<Item = Option<usize>>) -> Self {
        let dims: Vec<Option<usize>> = dims.into_iter().collect();
        let shape: Vec<usize> = dims.iter().map(|dim| dim.map_or(1, |dim| self.shape[dim])).collect();
        let strides = dense_strides(&shape);
        if dims.iter().flatten().filter(|&&dim| self.shape[dim] > 1).is_sorted() {
            return Self { shape, strides, ..self.clone() };
        }
        let step = |own: usize| dims.iter().position(|&dim| dim == Some(own)).map_or(0, |dim| strides[dim]);
        self.moved(shape, 0, &(0..self.shape.len()).map(step).collect::<Vec<_>>())
    }

    /// Its part in a box, which has a range of taps along each dim.
    pub(crate) fn cropped(&self, taps: &[Range<usize>]) -> Self {
        let shape: Vec<usize> = taps.iter().map(Range::len).collect();
        let strides = dense_strides(&shape);
        let last = shape.iter().rposition(|&len| len > 1).unwrap_or(0);
        let of_row = |row: usize| {
            let tap = |dim: usize| taps[dim].start + row / strides[dim] as usize % shape[dim];
            let start: usize = (0..shape.len()).map(|dim| tap(dim) * self.stride(dim)).sum();
            (0..shape[last]).filter(move |tap| self.has(start + tap * self.stride(last))).map(move |tap| row + tap)
        };
        Self::new(shape.clone(), (0..product(shape.iter().copied())).step_by(shape[last]).flat_map(of_row))
    }

    /// Its mirror image along the dims for which `flips` holds.
    pub(crate) fn flipped(&self, flips: impl Fn(usize) -> bool) -> Self {
        let dims = || 0..self.shape.len();
        let first = dims().filter(|&dim| flips(dim)).map(|dim| (self.shape[dim] - 1) * self.stride(dim)).sum();
        let steps: Vec<isize> =
            dims().map(|dim| if flips(dim) { -self.strides[dim] } else { self.strides[dim] }).collect();
        self.moved(self.shape.clone(), first, &steps)
    }

    /// A footprint in which the first tap has gone to `first`, and a tap along each dim moves a place by its step.
    fn moved(&self, shape: Vec<usize>, first: usize, steps: &[isize]) -> Self {
        let last = self.shape.iter().rposition(|&len| len > 1).unwrap_or(0);
        let of_row = |row: usize| {
            let start = (0..last).fold(first as isize, |to, dim| to + self.tap(row, dim) as isize * steps[dim]);
            self.places_in(row..row + self.shape[last])
                .map(move |place| (start + (place - row) as isize * steps[last]) as usize)
        };
        Self::new(shape, (0..self.taps()).step_by(self.shape[last]).flat_map(of_row))
    }
}
