//! Cuts a line of windows into the groups of a shuffled stencil.

use super::Stencils;
use super::shuffled::{Column, Group, GroupShape, LaneTable, first_lanes};
use super::step::Call;
use crate::cpu::loops::fold::stages::Stage;
use crate::cpu::numbers::real::float_bits;
use crate::cpu::schedule::writer::Writer;
use crate::cpu::tile::cursor::Loop;
use crate::cpu::tile::pass::TiledPass;
use crate::geometry::{Axis, Span, cell_shape, product};
use std::ops::Range;

/// The most cells that a window may have along the line. It also bounds a float sum's error.
const MAX_COLUMNS: usize = 16;
/// The most cells in a line whose windows do not repeat, and so each need their part of a table.
const MOST_IRREGULAR: usize = 2048;

/// A pooled dim, and the contiguous cells inside it.
#[derive(Clone, Copy)]
pub(crate) struct Grouper<'a> {
    pub axis: &'a Axis,
    pub inner: usize,
    /// The bytes of a lane, and the lanes of a vector.
    pub size: usize,
    pub lanes: usize,
}

impl Grouper<'_> {
    /// About how many groups there are if each loads this many vectors, unless a window does not fit in those.
    pub fn count(&self, vectors: usize) -> Option<usize> {
        let Self { axis, inner, lanes, .. } = *self;
        let (regular, period, _) = axis.regular();
        let fits = |&windows: &usize| axis.max_cells_with_halo(windows).saturating_mul(inner) <= vectors * lanes;
        let width = (1..=axis.count.min(lanes / inner)).rfind(fits)?;
        let width = if width == axis.count { width } else { width / period * period };
        let irregular = if width < period { axis.count } else { axis.count - regular.len() };
        (axis.max_cells() <= MAX_COLUMNS && irregular.saturating_mul(inner) <= MOST_IRREGULAR && fits(&1))
            .then(|| axis.count.div_ceil(width.max(1)))
    }

    /// The groups of some windows, which count from the first of those and of their cells. `tap_index` is that of one tap.
    fn groups(&self, windows: &Range<usize>, vectors: usize, tap_index: i64) -> Vec<Group> {
        let Self { axis, inner, lanes, .. } = *self;
        let (regular, period, shift) = axis.regular();
        let origin = axis.cells_with_halo(windows).start;
        let mut groups = Vec::new();
        let mut start = windows.start;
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
            let src = group.src.saturating_sub(origin * inner);
            let dst = (start - windows.start) * inner;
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
        let cells = self.cells(windows.clone());
        let results = windows.len() * inner;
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

/// The last dim of a stage that shuffles it.
pub(crate) struct ShuffledDim {
    dim: usize,
    /// For each range of windows that is the [first with its pattern](Axis::first_alike) among the tiles.
    groups: Vec<(Range<usize>, Vec<Group>)>,
}

impl ShuffledDim {
    pub fn new(writer: &Writer<'_>, stage: &Stage, stencils: &Stencils, tap_index: &dyn Fn(usize) -> i64) -> Self {
        let TiledPass { axes, tiling, .. } = &writer.pass;
        let dim = stage.dims[stage.dims.len() - 1];
        let axis = &axes[dim];
        let extent = tiling.extents[dim];
        let inner = product(cell_shape(&axes[dim + 1..]));
        let grouper = Grouper { axis, inner, size: stencils.size, lanes: stencils.across.lanes() };
        let mut groups: Vec<(Range<usize>, _)> = Vec::new();
        for start in (0..axis.count).step_by(extent) {
            let alike = axis.first_alike(&(start..axis.count.min(start + extent)));
            if groups.iter().all(|(known, _)| *known != alike) {
                groups.push((alike.clone(), grouper.groups(&alike, stage.form, tap_index(dim))));
            }
        }
        Self { dim, groups }
    }

    pub fn bytes(&self) -> usize {
        let groups = self.groups.iter().flat_map(|(_, groups)| groups);
        groups.map(|group| size_of_val(group) + size_of_val(&group.columns[..])).sum()
    }

    /// The groups of a call's tile, which take the place of the line's loops.
    pub fn take_over(&self, call: &mut Call<'_, '_>) -> &[Group] {
        call.walk.loops[self.dim..].fill(Loop::ONCE);
        let alike = call.tile.pass.axes[self.dim].first_alike(&call.tile.windows[self.dim]);
        &self.groups.iter().find(|(windows, _)| *windows == alike).expect("every tile has its groups").1
    }
}
