//! The windows of one plane of a tile, for the loops that find ranks.

use crate::array::PerAxis;
use crate::geometry::{Axis, Footprint, Span, product};
use std::ops::Range;

/// A pooled dim of the plane.
#[derive(Clone)]
pub(crate) struct Side {
    pub axis: Axis,
    pub windows: Range<usize>,
    pub cells: Range<usize>,
    /// In keys, for the cells and for the results.
    pub src: isize,
    pub dst: isize,
}

/// Evenly spaced offsets: the first, how many, and their distance.
pub(crate) type Comb = (isize, usize, isize);

impl Side {
    fn comb(&self, window: usize) -> Comb {
        let Span { first, cells } = self.axis.span(window);
        ((first - self.cells.start) as isize * self.src, cells, (self.axis.dilation() as isize).wrapping_mul(self.src))
    }

    /// Where a window starts, counted from the plane's first cell.
    pub(crate) fn origin(&self, window: usize) -> i64 {
        self.axis.origin(window) - self.cells.start as i64
    }
}

/// Visits every window of these sides, with what `describe` makes of it along each, and the offset of its result.
fn each_described<T>(
    sides: &[Side],
    describe: &impl Fn(&Side, usize) -> T,
    so_far: &mut PerAxis<T>,
    dst: isize,
    visit: &mut impl FnMut(&[T], isize),
) {
    let [side, rest @ ..] = sides else { return visit(so_far, dst) };
    for (index, window) in side.windows.clone().enumerate() {
        so_far.push(describe(side, window));
        each_described(rest, describe, so_far, dst + index as isize * side.dst, visit);
        so_far.pop();
    }
}

/// Visits every box of these sides, with its combs and the offset of its result.
pub(crate) fn each_window(sides: &[Side], visit: &mut impl FnMut(&[Comb], isize)) {
    each_described(sides, &Side::comb, &mut PerAxis::new(), 0, visit);
}

/// A footprint with a dim for each side, and what changes in it as a window moves along the last.
pub(crate) struct Outline {
    /// All its places, those that the window before lacks, and those that the next lacks.
    sets: [Footprint; 3],
    /// How many of each a line of windows can reach.
    pub most_places: [usize; 3],
}

impl Outline {
    pub fn new(all: Footprint, axes: &[&Axis]) -> Self {
        let (along, across) = axes.split_last().expect("a dim is pooled");
        let stride = along.sliding().map_or(1, |sliding| sliding.stride);
        let lacking = |sign: isize| match stride.is_multiple_of(along.dilation()) {
            true => {
                let taps = sign * (stride / along.dilation()) as isize;
                Footprint::new(all.shape().into(), all.lacking_neighbour(across.len(), taps))
            }
            false => all.clone(),
        };
        let sets = [all.clone(), lacking(1), lacking(-1)];
        let reach = product(across.iter().map(|axis| axis.max_cells()).chain([all.shape()[across.len()]]));
        Self { most_places: sets.each_ref().map(|set| set.area().min(reach)), sets }
    }

    /// How many cells enter a window that moves one step.
    pub fn entering(&self) -> usize {
        self.sets[1].area()
    }

    /// Lists the places of each set in the rows that are real, given the window along each side but the last.
    fn list(&self, sides: &[Side], windows: &[usize], (row, offset): (usize, isize), lists: &mut [Places; 3]) {
        let dim = self.sets[0].shape().len() - sides.len();
        let side = &sides[0];
        let dilation = sides[0].axis.dilation() as i64;
        let [window, windows @ ..] = windows else {
            for (list, set) in lists.iter_mut().zip(&self.sets) {
                let places = set.places_in(row..row + set.shape()[dim]);
                places.for_each(|place| list.0.push((offset, (place - row) as i64 * dilation)));
            }
            return;
        };
        for tap in side.axis.taps(*window, false) {
            let cell = (side.origin(*window) + tap as i64 * dilation) as isize;
            self.list(&sides[1..], windows, (row + tap * self.sets[0].stride(dim), offset + cell * side.src), lists);
        }
    }
}

/// Some places of a footprint in one line of windows: each one's offset along the other sides, and its column.
#[derive(Default)]
pub(crate) struct Places(pub Vec<(isize, i64)>);

impl Places {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Visits the offset of each that is a cell of the plane, in a window of the last side. Returns how many are.
    #[inline(always)]
    pub fn each(&self, side: &Side, window: usize, mut visit: impl FnMut(isize)) -> usize {
        let origin = side.origin(window);
        let width = side.cells.len() as u64;
        let mut real = 0;
        for &(offset, column) in &self.0 {
            if ((origin + column) as u64) < width {
                visit(offset + (origin + column) as isize * side.src);
                real += 1;
            }
        }
        real
    }
}

/// Visits every line of windows along the last side, with its places of each set of the outline, and its results' offset.
pub(crate) fn each_line(
    sides: &[Side],
    outline: &Outline,
    lists: &mut [Places; 3],
    visit: &mut impl FnMut(&[Places; 3], isize),
) {
    each_described(&sides[..sides.len() - 1], &|_, window| window, &mut PerAxis::new(), 0, &mut |windows, line| {
        lists.iter_mut().for_each(|list| list.0.clear());
        outline.list(sides, windows, (0, 0), lists);
        visit(lists, line);
    });
}
