//! The windows along one axis.

use super::ordered::tile_cells;
use super::{OrderedTable, Sliding, backward};
use crate::op::Bins;
use std::ops::Range;
use std::sync::Arc;

/// The windows along one axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Axis {
    /// The number of cells.
    pub len: usize,
    /// The number of windows.
    pub count: usize,
    pub rule: Rule,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rule {
    Sliding(Sliding),
    Adaptive(Bins),
    /// Each window of another axis, cut into this many pieces.
    Pieces(Box<Axis>, usize),
    /// The windows of another axis that start with this one, counted from its first cell.
    Part(Box<Axis>, usize),
    /// The ranges of a table, which move only forward.
    Table(Arc<OrderedTable>),
    /// The backward pass of another axis: window `i` here holds the windows there that hold cell `i`.
    Backward(Box<Axis>),
    /// Every window may hold any cell, because only indices in the data say which belong together.
    Anywhere,
}

/// The real cells of one window: `cells` of them from `first`, [`Axis::dilation`] apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub first: usize,
    pub cells: usize,
}

impl Span {
    /// Whether its cells, which are `dilation` apart, are all among `cells`.
    pub(crate) fn lies_in(&self, cells: &Range<usize>, dilation: usize) -> bool {
        self.cells == 0 || (cells.start <= self.first && self.first + (self.cells - 1) * dilation < cells.end)
    }
}

impl Axis {
    /// `count` windows of `kernel` cells, side by side.
    pub fn blocks(count: usize, kernel: usize) -> Self {
        let sliding = Sliding { kernel, stride: kernel, dilation: 1, before: 0, after: 0 };
        Self { len: count * kernel, count, rule: Rule::Sliding(sliding) }
    }

    /// An axis that is not pooled.
    pub fn identity(len: usize) -> Self {
        Self::blocks(len, 1)
    }

    /// The most pieces that a window may be cut into, which is a power of two. Windows that overlap much would have
    /// more pieces than there are cells.
    pub(crate) fn most_pieces(&self) -> usize {
        let most = match &self.rule {
            Rule::Table(table) if table.has_few_atoms(self.len) => table.longest / 16,
            _ if self.is_irregular() || self.dilation() > 1 || self.overlaps_much() => 1,
            _ => self.max_cells(),
        };
        1 << most.max(1).ilog2()
    }

    /// Cuts its longest windows into so many pieces. Returns the pieces, and the windows over those.
    pub(crate) fn in_pieces(&self, pieces: usize) -> (Self, Self) {
        match &self.rule {
            _ if pieces == 1 => (self.clone(), Self::identity(self.count)),
            Rule::Table(table) => {
                let [atoms, windows] = table.atoms(table.longest.div_ceil(pieces));
                let windows = Self::of_table(atoms.len(), windows);
                (Self::of_table(self.len, atoms), windows)
            }
            _ => {
                let rule = Rule::Pieces(Box::new(self.clone()), pieces);
                (Self { len: self.len, count: self.count * pieces, rule }, Self::blocks(self.count, pieces))
            }
        }
    }

    pub fn of_table(len: usize, windows: Vec<Range<usize>>) -> Self {
        let count = windows.len();
        Self { len, count, rule: Rule::Table(OrderedTable::new(windows.into_iter(), Vec::with_capacity(count)).into()) }
    }

    pub fn anywhere(len: usize, count: usize) -> Self {
        Self { len, count, rule: Rule::Anywhere }
    }

    /// The windows that carry a gradient back: one for each cell, which holds the windows that hold that cell.
    pub fn backward(&self) -> Self {
        let symmetric = self.is_identity() || self.rule == Rule::Anywhere;
        let rule = if symmetric { self.rule.clone() } else { Rule::Backward(Box::new(self.clone())) };
        Self { len: self.count, count: self.len, rule }
    }

    /// The axis that this is the [`backward`](Self::backward) of, or else itself.
    pub fn forward(&self) -> &Self {
        if let Rule::Backward(forward) = &self.rule { forward } else { self }
    }

    /// Like [`backward`](Self::backward), for a sum, to which the order of the taps does not matter. With stride 1 that
    /// is a sliding window again.
    pub fn adjoint(&self) -> Self {
        let Some(sliding) = self.sliding().filter(|sliding| sliding.stride == 1) else { return self.backward() };
        let before = sliding.position(0, sliding.kernel - 1);
        Self { len: self.count, count: self.len, rule: Rule::Sliding(Sliding { before, after: 0, ..*sliding }) }
    }

    pub fn sliding(&self) -> Option<&Sliding> {
        match &self.rule {
            Rule::Sliding(sliding) => Some(sliding),
            _ => None,
        }
    }

    /// The table of its windows, or of those that it is the backward pass or a part of.
    pub(super) fn table(&self) -> Option<&OrderedTable> {
        match &self.rule {
            Rule::Table(table) => Some(table),
            Rule::Backward(other) | Rule::Part(other, _) => other.table(),
            _ => None,
        }
    }

    /// The cells of its windows, if a table lists those.
    pub(crate) fn listed(&self) -> Option<&[Range<usize>]> {
        if let Rule::Table(table) = &self.rule { Some(table.ranges()) } else { None }
    }

    /// Whether its windows follow no rule, so that tiles of as many windows may differ much in their cells.
    pub(crate) fn is_irregular(&self) -> bool {
        self.table().is_some()
    }

    /// Whether a table gives some window no cell.
    pub(crate) fn has_empty_windows(&self) -> bool {
        self.table().is_some_and(|table| table.shortest == 0)
    }

    pub fn is_identity(&self) -> bool {
        self.count == self.len && self.sliding().is_some_and(|s| (s.kernel, s.stride, s.before) == (1, 1, 0))
    }

    /// The kernel, if windows and their taps are one cell apart and each window has a real cell.
    pub fn unit_kernel(&self) -> Option<usize> {
        let sliding = self.sliding().filter(|sliding| (sliding.stride, sliding.dilation) == (1, 1))?;
        let real = sliding.before >= 0 && self.span(0).cells > 0 && self.span(self.count - 1).cells > 0;
        real.then_some(sliding.kernel)
    }

    /// Whether there is just one window, which has every cell and no padding.
    pub fn is_whole(&self) -> bool {
        self.count == 1 && self.span(0).cells == self.len && self.divisor(0, true) == self.len
    }

    /// Whether it has just one cell, which is its one window.
    pub fn is_point(&self) -> bool {
        self.len == 1 && self.is_whole()
    }

    /// The distance between a window's cells.
    pub fn dilation(&self) -> usize {
        match &self.rule {
            Rule::Sliding(sliding) => sliding.dilation,
            Rule::Backward(forward) => forward.period(),
            _ => 1,
        }
    }

    /// Windows this far apart have their cells on the same grid, and so may share them.
    pub fn period(&self) -> usize {
        match &self.rule {
            Rule::Sliding(sliding) => sliding.dilation / gcd(sliding.dilation, sliding.stride),
            Rule::Backward(forward) => forward.dilation(),
            _ => 1,
        }
    }

    /// Where a window starts, its padding included.
    pub fn origin(&self, window: usize) -> i64 {
        self.sliding().map_or_else(|| self.span(window).first as i64, |sliding| sliding.position(window, 0))
    }

    /// A bound on the distance from a window's [`origin`](Self::origin) to just past its last cell.
    pub fn extent(&self) -> usize {
        self.sliding().map_or_else(|| self.max_cells(), Sliding::extent)
    }

    pub fn span(&self, window: usize) -> Span {
        let cells = match &self.rule {
            Rule::Sliding(sliding) => return sliding.span(window, self.len),
            Rule::Backward(forward) => return backward::span(forward, window),
            Rule::Adaptive(bins) => self.bin(*bins, window),
            Rule::Part(whole, start) => {
                let span = whole.span(start + window);
                return Span { first: span.first - whole.span(*start).first, ..span };
            }
            Rule::Table(table) => table.ranges()[window].clone(),
            Rule::Anywhere => 0..self.len,
            Rule::Pieces(whole, pieces) => {
                let Span { first, cells } = whole.span(window / pieces);
                let edge = |piece| first + scale(piece, cells, *pieces).0;
                edge(window % pieces)..edge(window % pieces + 1)
            }
        };
        Span { first: cells.start, cells: cells.len() }
    }

    /// The [`span`](Self::span) of each of some windows. Covering bins follow from the one before without a division, and
    /// the windows of a table that hold a cell without a search.
    pub fn spans(&self, windows: Range<usize>) -> impl Iterator<Item = Span> {
        let (own, held) = (self.listed(), self.forward().listed());
        let mut holding =
            held.filter(|_| own.is_none()).map_or(0..0, |_| self.cells_with_halo(&(windows.start..windows.start + 1)));
        let covers = self.forward().rule == Rule::Adaptive(Bins::Cover);
        let count = self.count.max(1);
        // Where the next bin starts and how long one is, in whole cells and in parts of one.
        let (mut cell, step) = if covers {
            (scale(windows.start, self.len, count).0, (self.len / count, self.len % count))
        } else {
            (0, (0, 0))
        };
        let mut part = windows.start.wrapping_mul(self.len).wrapping_sub(cell.wrapping_mul(count));
        windows.map(move |window| {
            if let Some(ranges) = own {
                return Span { first: ranges[window].start, cells: ranges[window].len() };
            }
            if let Some(ranges) = held {
                holding.start += ranges[holding.start..].iter().take_while(|range| range.end <= window).count();
                holding.end += ranges[holding.end..].iter().take_while(|range| range.start <= window).count();
                return Span { first: holding.start, cells: holding.len() };
            }
            if !covers {
                return self.span(window);
            }
            let first = cell;
            let carries = usize::from(part + step.1 >= count);
            (cell, part) = (cell + step.0 + carries, part + step.1 - carries * count);
            Span { first, cells: cell + usize::from(part > 0) - first }
        })
    }

    /// The [`divisor`](Self::divisor) of each of some windows.
    pub fn divisors(&self, windows: Range<usize>, count_include_pad: bool) -> impl Iterator<Item = usize> {
        let padded = self.sliding().filter(|_| count_include_pad);
        let divisor =
            move |(span, window): (Span, usize)| padded.map_or(span.cells, |own| own.padded_cells(window, self.len));
        self.spans(windows.clone()).zip(windows).map(divisor)
    }

    fn bin(&self, bins: Bins, bin: usize) -> Range<usize> {
        let n = self.len;
        let m = self.count;
        let (start, _) = scale(bin, n, m);
        let (end, ragged) = scale(bin + 1, n, m);
        match bins {
            Bins::Cover | Bins::Area => start..end + usize::from(ragged),
            Bins::Partition => start..end.max(start + 1),
            Bins::Block => bin * (n / m)..if bin + 1 == m { n } else { (bin + 1) * (n / m) },
        }
    }

    /// What this axis contributes to the divisor of a window's mean.
    pub fn divisor(&self, window: usize, count_include_pad: bool) -> usize {
        match self.sliding() {
            Some(sliding) if count_include_pad => sliding.padded_cells(window, self.len),
            _ => self.span(window).cells,
        }
    }

    /// The taps of a sliding window that are real cells, or with `padding` those or its padding.
    pub(crate) fn taps(&self, window: usize, padding: bool) -> Range<usize> {
        let sliding = self.sliding().expect("the windows slide");
        if padding { 0..sliding.padded_cells(window, self.len) } else { sliding.real_taps(window, self.len) }
    }

    /// The cells that a tile of windows reads: its own, and the halo that it shares with its neighbours. `windows` is
    /// not empty.
    pub fn cells_with_halo(&self, windows: &Range<usize>) -> Range<usize> {
        let last = windows.end - 1;
        match &self.rule {
            Rule::Sliding(sliding) => sliding.cells_with_halo(windows, self.len),
            Rule::Backward(forward) => backward::cells_with_halo(forward, windows),
            Rule::Pieces(whole, pieces) if windows.start / pieces != last / pieces => {
                whole.cells_with_halo(&(windows.start / pieces..last / pieces + 1))
            }
            _ => {
                let Span { first, cells } = self.span(last);
                self.span(windows.start).first..first + cells
            }
        }
    }

    /// A bound on the length of [`cells_with_halo`](Self::cells_with_halo) for a tile of this many windows. Tiles start at
    /// multiples of their size, which for pieces is a power of two or all, unless they [end](Self::tile_ends) elsewhere.
    pub fn max_cells_with_halo(&self, windows: usize) -> usize {
        let cells = match &self.rule {
            _ if windows >= self.count && self.is_irregular() => self.len,
            Rule::Sliding(sliding) => (windows - 1).saturating_mul(sliding.stride).saturating_add(sliding.extent()),
            Rule::Adaptive(Bins::Block) => windows * (self.len / self.count) + self.len % self.count,
            Rule::Adaptive(_) if windows == 1 => self.len.div_ceil(self.count) + 1,
            Rule::Adaptive(_) => scale(windows, self.len, self.count).0 + 2,
            Rule::Part(whole, _) => whole.max_cells_with_halo(windows),
            Rule::Table(table) => tile_cells(windows, self.count, self.len, table.longest),
            Rule::Backward(forward) => backward::max_cells_with_halo(forward, windows),
            Rule::Anywhere => self.len,
            Rule::Pieces(whole, pieces) if pieces % windows == 0 => windows * whole.max_cells().div_ceil(*pieces),
            Rule::Pieces(whole, pieces) => whole.max_cells_with_halo((windows / pieces).clamp(1, whole.count)),
        };
        cells.min(self.len)
    }

    /// Where each tile of up to so many irregular windows ends, so that it keeps to its [bound](Self::max_cells_with_halo).
    pub(crate) fn tile_ends(&self, windows: usize) -> Vec<usize> {
        let most = self.max_cells_with_halo(windows);
        let end_of = |start: usize| {
            let fits = |end| self.cells_with_halo(&(start..end)).len() <= most;
            let (mut low, mut high) = (start + 1, self.count.min(start + windows));
            if fits(high) {
                return high;
            }
            while low + 1 < high {
                let middle = low.midpoint(high);
                (low, high) = if fits(middle) { (middle, high) } else { (low, middle) };
            }
            low
        };
        std::iter::successors(Some(end_of(0)), |&end| (end < self.count).then(|| end_of(end))).collect()
    }

    /// The cells of a window, for estimates: on average if they are irregular, and else at most.
    pub(crate) fn usual_cells(&self) -> f32 {
        match (&self.rule, self.table()) {
            (Rule::Part(whole, _), _) => whole.usual_cells(),
            (_, Some(table)) => table.cells as f32 / self.count as f32,
            _ => self.max_cells() as f32,
        }
    }

    /// The same for a tile of this many windows.
    pub(crate) fn usual_cells_with_halo(&self, windows: usize) -> f32 {
        let most = self.max_cells_with_halo(windows) as f32;
        let on_average = || self.usual_cells().max(1.0) + (windows - 1) as f32 * self.len as f32 / self.count as f32;
        if self.is_irregular() { most.min(on_average()) } else { most }
    }

    /// A bound on the real cells of any one window.
    pub fn max_cells(&self) -> usize {
        match &self.rule {
            Rule::Sliding(sliding) => sliding.kernel.min(self.len.div_ceil(sliding.dilation)),
            Rule::Table(table) => table.longest.max(1),
            _ => self.max_cells_with_halo(1).div_ceil(self.dilation()),
        }
    }

    /// The windows that are whole, and so differ only by a shift.
    pub fn interior(&self) -> Range<usize> {
        self.sliding().map_or(0..0, |sliding| sliding.interior(self.len, self.count))
    }

    /// Whether all its windows are [whole](Self::interior).
    pub fn has_no_edges(&self) -> bool {
        self.interior().len() == self.count
    }

    /// The range of windows whose pattern repeats, the period of that pattern in windows, and the same in cells.
    pub fn regular(&self) -> (Range<usize>, usize, usize) {
        match &self.rule {
            Rule::Sliding(sliding) => (self.interior(), 1, sliding.stride),
            Rule::Backward(forward) => backward::regular(forward),
            _ => (0..0, 1, 0),
        }
    }

    /// The first range of windows with the same pattern as `windows`, so that a table made for one serves the other.
    pub fn first_alike(&self, windows: &Range<usize>) -> Range<usize> {
        let (regular, period, _) = self.regular();
        let inside = regular.start <= windows.start && windows.end <= regular.end;
        let back = if inside { (windows.start - regular.start) / period * period } else { 0 };
        windows.start - back..windows.end - back
    }

    /// The most taps of a window, if windows that differ only by a shift come in long runs, as a stencil needs.
    pub fn stencil_taps(&self) -> Option<usize> {
        match &self.rule {
            Rule::Sliding(sliding) => Some(sliding.kernel),
            Rule::Backward(forward) => forward
                .sliding()
                .filter(|sliding| sliding.stride <= 4)
                .map(|sliding| sliding.kernel.div_ceil(sliding.stride / gcd(sliding.stride, sliding.dilation))),
            _ => None,
        }
    }

    /// Which tap of its kernel a window has at a cell.
    pub fn tap(&self, window: usize, cell: usize) -> i64 {
        match &self.rule {
            // The last cells may lie in no window of a table.
            Rule::Backward(forward) if cell >= forward.count && forward.is_irregular() => 0,
            Rule::Backward(forward) => forward.tap(cell, window),
            _ => (cell as i64 - self.origin(window)) / self.dilation() as i64,
        }
    }

    /// Whether every window lies among its cells. A rule's windows move only forward, so its first and last tell.
    pub(crate) fn is_in_bounds(&self) -> bool {
        let is_ordered = !matches!(&self.rule, Rule::Table(table) if !table.is_ordered);
        let mut ends = self.count.checked_sub(1).into_iter().flat_map(|last| [0, last]);
        let is_inside =
            !matches!(&self.rule, Rule::Table(table) if table.ranges().last().is_some_and(|last| last.end > self.len));
        is_ordered && is_inside && ends.all(|window| self.span(window).lies_in(&(0..self.len), self.dilation()))
    }

    /// Whether a cell lies in more than about two windows.
    pub fn overlaps_much(&self) -> bool {
        let cells = self.table().map_or_else(|| self.count.saturating_mul(self.max_cells()), |table| table.cells);
        cells / 2 > self.len
    }
}

/// `floor(value * times / over)`, and whether there was a remainder.
pub(super) fn scale(value: usize, times: usize, over: usize) -> (usize, bool) {
    if let Some(product) = value.checked_mul(times) {
        return (product / over, product % over != 0);
    }
    let product = value as u128 * times as u128;
    let over = over as u128;
    let quotient = product / over;
    (quotient as usize, quotient * over != product)
}

pub(super) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
