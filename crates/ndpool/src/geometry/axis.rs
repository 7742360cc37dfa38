//! The windows along one axis.

use super::{Sliding, transposed};
use crate::window::Bins;
use std::ops::Range;

/// The windows along one axis.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Axis {
    /// The number of cells.
    pub len: usize,
    /// The number of windows.
    pub count: usize,
    pub rule: Rule,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Rule {
    Sliding(Sliding),
    Adaptive(Bins),
    /// Each window of another axis, cut into this many pieces.
    Pieces(Box<Axis>, usize),
    /// The windows of another axis from this one on, over the cells from its first on.
    Part(Box<Axis>, usize),
    /// These ranges of cells, which move only forward.
    Listed(Vec<Range<usize>>),
    /// Another axis seen from its cells: window `i` here holds the windows there that hold cell `i`.
    Transposed(Box<Axis>),
    /// Every window holds every cell, because only the data says which belong together.
    Anywhere,
}

/// The real cells of one window: `cells` of them from `first`, [`Axis::step`] apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Span {
    pub first: usize,
    pub cells: usize,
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

    pub fn pieces(&self, pieces: usize) -> Self {
        Self { len: self.len, count: self.count * pieces, rule: Rule::Pieces(Box::new(self.clone()), pieces) }
    }

    pub fn listed(len: usize, windows: Vec<Range<usize>>) -> Self {
        Self { len, count: windows.len(), rule: Rule::Listed(windows) }
    }

    pub fn anywhere(len: usize, count: usize) -> Self {
        Self { len, count, rule: Rule::Anywhere }
    }

    /// The windows that carry a gradient back.
    pub fn transposed(&self) -> Self {
        let rule = if self.is_identity() { self.rule.clone() } else { Rule::Transposed(Box::new(self.clone())) };
        Self { len: self.count, count: self.len, rule }
    }

    /// [`transposed`](Self::transposed), for a reduction that does not care which tap is which.
    pub fn adjoint(&self) -> Self {
        let Some(sliding) = self.sliding().filter(|sliding| sliding.stride == 1) else { return self.transposed() };
        let before = sliding.position(0, sliding.kernel - 1);
        Self { len: self.count, count: self.len, rule: Rule::Sliding(Sliding { before, after: 0, ..*sliding }) }
    }

    pub fn sliding(&self) -> Option<&Sliding> {
        match &self.rule {
            Rule::Sliding(sliding) => Some(sliding),
            _ => None,
        }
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

    /// The distance between a window's cells.
    pub fn step(&self) -> usize {
        match &self.rule {
            Rule::Sliding(sliding) => sliding.dilation,
            Rule::Transposed(forward) => forward.period(),
            _ => 1,
        }
    }

    /// Windows this far apart have their cells on the same grid, and so may share them.
    pub fn period(&self) -> usize {
        match &self.rule {
            Rule::Sliding(sliding) => sliding.dilation / gcd(sliding.dilation, sliding.stride),
            Rule::Transposed(forward) => forward.step(),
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
            Rule::Transposed(forward) => return transposed::span(forward, window),
            Rule::Adaptive(bins) => self.bin(*bins, window),
            Rule::Part(whole, start) => {
                let span = whole.span(start + window);
                return Span { first: span.first - whole.span(*start).first, ..span };
            }
            Rule::Listed(windows) => windows[window].clone(),
            Rule::Anywhere => 0..self.len,
            Rule::Pieces(whole, pieces) => {
                let Span { first, cells } = whole.span(window / pieces);
                let edge = |piece| first + scale(piece, cells, *pieces).0;
                edge(window % pieces)..edge(window % pieces + 1)
            }
        };
        Span { first: cells.start, cells: cells.len() }
    }

    fn bin(&self, bins: Bins, bin: usize) -> Range<usize> {
        let (n, m) = (self.len, self.count);
        let ((start, _), (end, ragged)) = (scale(bin, n, m), scale(bin + 1, n, m));
        match bins {
            Bins::Cover => start..end + usize::from(ragged),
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

    /// A range of cells that holds all those of `windows`, which is not empty.
    pub fn reach(&self, windows: &Range<usize>) -> Range<usize> {
        let last = windows.end - 1;
        match &self.rule {
            Rule::Sliding(sliding) => sliding.reach(windows, self.len),
            Rule::Transposed(forward) => transposed::reach(forward, windows),
            Rule::Pieces(whole, pieces) if windows.start / pieces != last / pieces => {
                whole.reach(&(windows.start / pieces..last / pieces + 1))
            }
            _ => {
                let Span { first, cells } = self.span(last);
                self.span(windows.start).first..first + cells
            }
        }
    }

    /// A bound on the length of [`reach`](Self::reach), for `windows` in a row that start at a multiple of that: a
    /// power of two, as the number of pieces is, or all.
    pub fn max_reach(&self, windows: usize) -> usize {
        let cells = match &self.rule {
            Rule::Sliding(sliding) => (windows - 1).saturating_mul(sliding.stride).saturating_add(sliding.extent()),
            Rule::Adaptive(Bins::Block) => windows * (self.len / self.count) + self.len % self.count,
            Rule::Adaptive(_) if windows == 1 => self.len.div_ceil(self.count) + 1,
            Rule::Adaptive(_) => scale(windows, self.len, self.count).0 + 2,
            Rule::Part(whole, _) => whole.max_reach(windows),
            Rule::Listed(all) => {
                all.chunks(windows).map(|row| row[row.len() - 1].end - row[0].start).max().unwrap_or(0)
            }
            Rule::Transposed(forward) => transposed::max_reach(forward, windows),
            Rule::Anywhere => self.len,
            Rule::Pieces(whole, pieces) if pieces % windows == 0 => windows * whole.max_cells().div_ceil(*pieces),
            Rule::Pieces(whole, pieces) => whole.max_reach((windows / pieces).clamp(1, whole.count)),
        };
        cells.min(self.len)
    }

    /// A bound on the real cells of any one window.
    pub fn max_cells(&self) -> usize {
        match &self.rule {
            Rule::Sliding(sliding) => sliding.kernel.min(self.len.div_ceil(sliding.dilation)),
            _ => self.max_reach(1).div_ceil(self.step()),
        }
    }

    /// The windows that are whole, and so differ only by a shift.
    pub fn interior(&self) -> Range<usize> {
        self.sliding().map_or(0..0, |sliding| sliding.interior(self.len, self.count))
    }

    /// The windows among which all repeats, after how many of them it does, and how many cells on that is.
    pub fn regular(&self) -> (Range<usize>, usize, usize) {
        match &self.rule {
            Rule::Sliding(sliding) => (self.interior(), 1, sliding.stride),
            Rule::Transposed(forward) => transposed::regular(forward),
            _ => (0..0, 1, 0),
        }
    }

    /// The first range of windows that looks just like `windows`, so that tables made for one serve the other.
    pub fn first_alike(&self, windows: &Range<usize>) -> Range<usize> {
        let (regular, period, _) = self.regular();
        let inside = regular.start <= windows.start && windows.end <= regular.end;
        let back = if inside { (windows.start - regular.start) / period * period } else { 0 };
        windows.start - back..windows.end - back
    }

    /// The taps of a stencil along this axis, unless it would take a call for nearly every window.
    pub fn stencil_taps(&self) -> Option<usize> {
        match &self.rule {
            Rule::Sliding(sliding) => Some(sliding.kernel),
            Rule::Transposed(forward) => forward
                .sliding()
                .filter(|sliding| sliding.stride <= 4)
                .map(|sliding| sliding.kernel.div_ceil(sliding.stride / gcd(sliding.stride, sliding.dilation))),
            _ => None,
        }
    }

    /// Which tap of its kernel a window has at a cell.
    pub fn tap(&self, window: usize, cell: usize) -> i64 {
        match &self.rule {
            Rule::Transposed(forward) => forward.tap(cell, window),
            _ => (cell as i64 - self.origin(window)) / self.step() as i64,
        }
    }

    /// Whether a cell lies in more than about two windows.
    pub fn overlaps_much(&self) -> bool {
        self.count.saturating_mul(self.max_cells()) / 2 > self.len
    }
}

/// `floor(value * times / over)`, and whether that dropped anything.
pub(super) fn scale(value: usize, times: usize, over: usize) -> (usize, bool) {
    if let Some(product) = value.checked_mul(times) {
        return (product / over, product % over != 0);
    }
    let (product, over) = (value as u128 * times as u128, over as u128);
    let quotient = product / over;
    (quotient as usize, quotient * over != product)
}

pub(super) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
