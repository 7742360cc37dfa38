//! The windows of one plane of a tile, for the loops that find ranks.

use crate::array::PerAxis;
use crate::geometry::{Axis, Footprint, Span};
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
pub(super) type Comb = (isize, usize, isize);

impl Side {
    fn comb(&self, window: usize) -> Comb {
        let Span { first, cells } = self.axis.span(window);
        ((first - self.cells.start) as isize * self.src, cells, (self.axis.dilation() as isize).wrapping_mul(self.src))
    }

    /// Where a window starts, counted from the plane's first cell.
    pub(super) fn origin(&self, window: usize) -> i64 {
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
pub(super) fn each_window(sides: &[Side], visit: &mut impl FnMut(&[Comb], isize)) {
    each_described(sides, &Side::comb, &mut PerAxis::new(), 0, visit);
}

/// A row of a footprint, along the last side.
pub(crate) struct Row {
    /// Its distance from the window's origin along each other side.
    outer: Vec<i64>,
    /// Those along the last: of all its places, of those that the window before lacks, and of those that the next lacks.
    columns: [Vec<i64>; 3],
}

impl Row {
    /// The rows of a footprint that has a dim for each of these axes.
    pub fn all(footprint: &Footprint, axes: &[&Axis]) -> Vec<Self> {
        let (last, mut rows) = (axes.len() - 1, Vec::<Self>::new());
        let (stride, dilation) = (axes[last].sliding().map_or(1, |sliding| sliding.stride), axes[last].dilation());
        let shift = stride.is_multiple_of(dilation).then_some((stride / dilation) as isize);
        for place in footprint.places() {
            let distance = |dim: usize| footprint.tap(place, dim) as i64 * axes[dim].dilation() as i64;
            let outer: Vec<i64> = (0..last).map(distance).collect();
            if rows.last().is_none_or(|row| row.outer != outer) {
                rows.push(Self { outer, columns: Default::default() });
            }
            let lacks = |sign: isize| shift.and_then(|taps| footprint.neighbour(place, last, sign * taps)).is_none();
            let lists = rows.last_mut().into_iter().flat_map(|row| &mut row.columns);
            lists
                .zip([true, lacks(1), lacks(-1)])
                .filter(|(_, has)| *has)
                .for_each(|(list, _)| list.push(distance(last)));
        }
        rows
    }

    /// How many cells enter a window that moves one step.
    pub fn entering(&self) -> usize {
        self.columns[1].len()
    }
}

/// Some places of a footprint in one line of windows: each one's offset along the other sides, and its column.
#[derive(Default)]
pub(super) struct Places(Vec<(isize, i64)>);

impl Places {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Visits the offset of each that is a cell of the plane, in a window of the last side. Returns how many are.
    #[inline(always)]
    pub fn each(&self, side: &Side, window: usize, mut visit: impl FnMut(isize)) -> usize {
        let (origin, width, mut real) = (side.origin(window), side.cells.len() as u64, 0);
        for &(offset, column) in &self.0 {
            if ((origin + column) as u64) < width {
                visit(offset + (origin + column) as isize * side.src);
                real += 1;
            }
        }
        real
    }
}

/// Visits every line of windows along the last side, with the three lists of [`Row::columns`] and its results' offset.
pub(super) fn each_line(sides: &[Side], rows: &[Row], visit: &mut impl FnMut(&[Places; 3], isize)) {
    let (across, mut lists) = (&sides[..sides.len() - 1], <[Places; 3]>::default());
    each_described(across, &Side::origin, &mut PerAxis::new(), 0, &mut |origins, line| {
        lists.iter_mut().for_each(|list| list.0.clear());
        for Row { outer, columns } in rows {
            let offset = across.iter().zip(origins).zip(outer).try_fold(0, |offset, ((side, origin), distance)| {
                (0..side.cells.len() as i64)
                    .contains(&(origin + distance))
                    .then(|| offset + (origin + distance) as isize * side.src)
            });
            for (list, columns) in lists.iter_mut().zip(columns) {
                list.0
                    .extend(offset.into_iter().flat_map(|offset| columns.iter().map(move |&column| (offset, column))));
            }
        }
        visit(&lists, line);
    });
}
