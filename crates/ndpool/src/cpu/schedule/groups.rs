//! Cuts a line of windows into the groups of a shuffled stencil.

use crate::cpu::kernel::loops::shuffled::{Column, Group, GroupShape, LaneTable, first_lanes};
use crate::cpu::kernel::numbers::real::float_bits;
use crate::geometry::{Axis, Span};
use std::ops::Range;

/// The most cells that a window may have along the line. It also bounds a float sum's error.
const MAX_COLUMNS: usize = 16;

/// A pooled dim, and the contiguous cells inside it.
#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    pub axis: &'a Axis,
    pub inner: usize,
    /// The bytes of a lane, and the lanes of a vector.
    pub size: usize,
    pub lanes: usize,
}

impl Line<'_> {
    /// About how many groups there are if each loads this many vectors, unless a window does not fit in those.
    pub fn count(&self, vectors: usize, most_irregular: usize) -> Option<usize> {
        let Self { axis, inner, lanes, .. } = *self;
        let (regular, period, _) = axis.regular();
        let fits = |&windows: &usize| axis.max_cells_with_halo(windows).saturating_mul(inner) <= vectors * lanes;
        let width = (1..=axis.count.min(lanes / inner)).rfind(fits)?;
        let width = if width == axis.count { width } else { width / period * period };
        let irregular = if width < period { axis.count } else { axis.count - regular.len() };
        (axis.max_cells() <= MAX_COLUMNS && irregular.saturating_mul(inner) <= most_irregular && fits(&1))
            .then(|| axis.count.div_ceil(width.max(1)))
    }

    /// The groups of some windows, which count from the first of those and of their cells. `tap_index` is that of one tap.
    pub fn groups(&self, windows: &Range<usize>, vectors: usize, tap_index: i64) -> Vec<Group> {
        let Self { axis, inner, lanes, .. } = *self;
        let ((regular, period, shift), origin) = (axis.regular(), axis.cells_with_halo(windows).start);
        let (mut groups, mut start) = (Vec::new(), windows.start);
        while start < windows.end {
            let fits = |&end: &usize| self.cells(start..end).len() * inner <= vectors * lanes;
            let most = (start + 2..=windows.end.min(start + lanes / inner)).take_while(fits).count() + 1;
            let repeating = most / period * period;
            let room = if start >= regular.start { regular.end.min(windows.end).saturating_sub(start) } else { 0 };
            let (width, repeats) = match room.checked_div(repeating) {
                Some(repeats @ 2..) => (repeating, repeats),
                _ => (most, 1),
            };
            let group = self.group(start..start + width, tap_index);
            let (src, dst) = (group.src.saturating_sub(origin * inner), (start - windows.start) * inner);
            groups.push(Group {
                src,
                dst,
                repeats,
                src_step: width / period * shift * inner,
                dst_step: width * inner,
                ..group
            });
            start += width * repeats;
        }
        groups
    }

    /// From the first real cell of some windows to the last.
    fn cells(&self, windows: Range<usize>) -> Range<usize> {
        let spans = windows.map(|window| self.axis.span(window)).filter(|span| span.cells > 0);
        let ranges = spans.map(|Span { first, cells }| first..first + (cells - 1) * self.axis.dilation() + 1);
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }

    fn group(&self, windows: Range<usize>, tap_index: i64) -> Group {
        let Self { axis, inner, size, lanes } = *self;
        let (cells, results) = (self.cells(windows.clone()), windows.len() * inner);
        let spans: Vec<Span> = windows.clone().map(|window| axis.span(window)).collect();
        let of_lane = |lane: usize| lane.min(results - 1) / inner;
        let column = |column: usize| {
            let cell = |span: &Span| span.first + column.min(span.cells.saturating_sub(1)) * axis.dilation();
            let tap_indices: Vec<i64> =
                spans.iter().zip(windows.clone()).map(|(span, window)| axis.tap(window, cell(span))).collect();
            let index =
                |lane| cell(&spans[of_lane(lane)]).saturating_sub(cells.start) * inner + lane.min(results - 1) % inner;
            Column {
                indices: LaneTable::new(size, |lane| index(lane) as i64),
                real: (0..lanes).map(|lane| u64::from(column < spans[of_lane(lane)].cells) << lane).sum(),
                tap_indices: LaneTable::new(size, |lane| tap_indices[of_lane(lane)].wrapping_mul(tap_index)),
            }
        };
        let first = |count: usize| first_lanes(count.min(lanes));
        let loaded = cells.len() * inner;
        assert!(loaded <= 2 * lanes, "the loop is chosen only where a window fits");
        Group {
            src: cells.start * inner,
            dst: 0,
            repeats: 1,
            src_step: 0,
            dst_step: 0,
            shape: GroupShape {
                loads: [first(loaded), first(loaded.saturating_sub(lanes))],
                results: first(results),
                counts: LaneTable::new(size, |lane| float_bits(spans[of_lane(lane)].cells as f64, size)),
            },
            columns: (0..spans.iter().map(|span| span.cells).max().unwrap_or(0)).map(column).collect(),
        }
    }
}
