//! The windows that hold a cell, which is where its gradient comes from.

use super::axis::{Axis, Rule, Span, scale};
use super::ordered::tile_cells;
use crate::op::Bins;
use std::ops::Range;

/// The windows of `forward` that start before the end of `cells` and end after their start.
pub(super) fn cells_with_halo(forward: &Axis, cells: &Range<usize>) -> Range<usize> {
    let (start, end) = match forward.sliding() {
        Some(sliding) => (
            sliding.windows_before(sliding.kernel - 1, cells.start as i64),
            sliding.windows_before(0, cells.end as i64).min(forward.count),
        ),
        // Such bins cover their cells just as the cells would cover them.
        None if forward.rule == Rule::Adaptive(Bins::Cover) => {
            let [(start, _), (end, ragged)] =
                [cells.start, cells.end].map(|cell| scale(cell, forward.count, forward.len));
            (start, end + usize::from(ragged))
        }
        None => (
            windows_where(forward, cells.start, |span| span.first + span.cells <= cells.start),
            windows_where(forward, cells.end, |span| span.first < cells.end),
        ),
    };
    start.min(end)..end
}

/// How many windows meet a condition that holds for those before `cell`, and fails for those after.
fn windows_where(forward: &Axis, cell: usize, holds: impl Fn(Span) -> bool) -> usize {
    let mut low = 0;
    let mut high = forward.count;
    if forward.rule == Rule::Adaptive(Bins::Partition) {
        let guess = scale(cell, forward.count, forward.len).0;
        let margin = forward.count / forward.len + 2;
        (low, high) = (guess.saturating_sub(margin), high.min(guess + margin));
    }
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if holds(forward.span(middle)) { (middle + 1, high) } else { (low, middle) };
    }
    low
}

pub(super) fn span(forward: &Axis, cell: usize) -> Span {
    let around = cells_with_halo(forward, &(cell..cell + 1));
    let Some(sliding) = forward.sliding().filter(|sliding| sliding.dilation > 1) else {
        return Span { first: around.start, cells: around.len() };
    };
    let lands = |&window: &usize| (cell as i64 - sliding.position(window, 0)) % sliding.dilation as i64 == 0;
    let first = around.clone().take(forward.period()).find(lands).unwrap_or(around.end);
    Span { first, cells: (around.end - first).div_ceil(forward.period()) }
}

/// A bound on the length of [`cells_with_halo`], for this many cells.
pub(super) fn max_cells_with_halo(forward: &Axis, cells: usize) -> usize {
    match &forward.rule {
        Rule::Sliding(sliding) => (cells - 1).saturating_add(sliding.extent()).div_ceil(sliding.stride),
        Rule::Adaptive(Bins::Block) => cells / (forward.len / forward.count) + 2,
        Rule::Adaptive(_) => scale(cells + 1, forward.count, forward.len).0 + 2,
        Rule::Table(table) => tile_cells(cells, forward.len, forward.count, table.most_holding()),
        _ => forward.count,
    }
}

/// As [`Axis::regular`]: the cells that no window before the first or after the last would have held.
pub(super) fn regular(forward: &Axis) -> (Range<usize>, usize, usize) {
    let Some(sliding) = forward.sliding() else { return (0..0, 1, 0) };
    let clip = |position: i64| position.clamp(0, forward.len as i64) as usize;
    let end = clip(sliding.position(forward.count, 0));
    (clip(sliding.position(0, sliding.kernel - 1) - sliding.stride as i64 + 1).min(end)..end, sliding.stride, 1)
}
