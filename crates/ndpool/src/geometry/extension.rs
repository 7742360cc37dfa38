//! Padding that has a mode. An axis is then pooled as if it were longer, and its extension says where each cell comes from.

use super::axis::{Axis, Rule};
use super::sliding::Sliding;
use crate::op::PaddingMode;
use std::ops::Range;

/// How the cells of a padded axis come from those of its source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extension {
    pub mode: PaddingMode,
    /// The cells of the source.
    pub len: usize,
    /// Where the padded axis starts, counted from the source's first cell.
    pub start: i64,
}

/// Neighbouring cells of a padded axis whose sources are evenly spaced.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    /// The first one's place in the padded axis.
    pub position: usize,
    pub len: usize,
    /// The first one's source, or `None` for the constant.
    pub source: Option<usize>,
    /// From each source to the next: 1, 0 or -1.
    pub step: isize,
}

impl Extension {
    /// The longest run that starts at a position.
    #[inline]
    pub(crate) fn run(&self, position: usize) -> Run {
        let at = self.start + position as i64;
        let n = self.len as i64;
        let to_the_source = if at < 0 { -at } else { i64::MAX };
        let (len, source, step) = match self.mode {
            _ if (0..n).contains(&at) => (n - at, at, 1),
            PaddingMode::Constant => (to_the_source, -1, 0),
            mode if mode == PaddingMode::Edge || n == 1 => (to_the_source, at.clamp(0, n - 1), 0),
            PaddingMode::Wrap => (n - at.rem_euclid(n), at.rem_euclid(n), 1),
            mode => {
                // A mirror image repeats the end cells only if it is symmetric.
                let repeated = i64::from(mode == PaddingMode::Symmetric);
                let half = n - 1 + repeated;
                let phase = at.rem_euclid(2 * half);
                if phase < half {
                    (half - phase, phase, 1)
                } else {
                    (2 * half - phase, 2 * half - phase - repeated, -1)
                }
            }
        };
        Run { position, len: len.try_into().unwrap_or(usize::MAX), source: source.try_into().ok(), step }
    }

    /// The cell of the source that a position copies, unless it holds the constant.
    pub fn source(&self, position: usize) -> Option<usize> {
        self.run(position).source
    }

    /// The runs that make up some cells of the padded axis.
    pub(crate) fn runs(self, cells: Range<usize>) -> impl Iterator<Item = Run> {
        let clipped = move |position: usize| {
            let run = (position < cells.end).then(|| self.run(position))?;
            Some(Run { len: run.len.min(cells.end - position), ..run })
        };
        std::iter::successors(clipped(cells.start), move |run| clipped(run.position + run.len))
    }

    /// The cells of the source that some cells of the padded axis need, and how to extend just those, if they must be.
    /// For a wrapped axis, the range may go on past the source's end into its start.
    pub(crate) fn needed(&self, cells: &Range<usize>) -> (Range<usize>, Option<Self>) {
        let start = self.start + cells.start as i64;
        let end = self.start + cells.end as i64;
        let n = self.len as i64;
        if (start >= 0 && end <= n) || (self.mode == PaddingMode::Wrap && cells.len() <= self.len) {
            let first = start.rem_euclid(n) as usize;
            return (first..first + cells.len(), None);
        }
        let (low, high) = match self.mode {
            PaddingMode::Wrap => (0, n),
            PaddingMode::Constant | PaddingMode::Edge => (start, end),
            PaddingMode::Reflect | PaddingMode::Symmetric => (start.min(2 * n - end - 1), end.max(1 - start)),
        };
        let low = low.clamp(0, n - 1);
        let high = high.clamp(1, n);
        (low as usize..high as usize, Some(Self { len: (high - low) as usize, start: start - low, ..*self }))
    }

    /// The same windows on a shorter padded axis, if their taps are so far apart that nearer ones have the same sources.
    pub(crate) fn tightened(self, padded: Axis) -> (Axis, Self) {
        let sliding = *padded.sliding().expect("only sliding windows have padding");
        let n = self.len as i64;
        let wide = sliding.dilation as i64;
        let last = padded.count - 1;
        let period = match self.mode {
            PaddingMode::Wrap => Some(n),
            PaddingMode::Symmetric => Some(2 * n),
            PaddingMode::Reflect => Some((2 * n - 2).max(1)),
            PaddingMode::Constant | PaddingMode::Edge => None,
        };
        // The cells that one tap passes over, from the first window to the last.
        let sweep = sliding.position(last, 0) + 1;
        let (dilation, start) = match period {
            // It stays above 1, at which other rules would take a window's cells for neighbours in the source.
            Some(period) => ((wide - 2).rem_euclid(period) + 2, self.start % period),
            None => {
                // At most this one tap meets the source. It stays where it is, and the others stay on their sides.
                let tap = ((-self.start - sweep).div_euclid(wide) + 1).clamp(0, sliding.kernel as i64 - 1);
                (sweep + n, (self.start + tap * wide).min(n) - tap.saturating_mul(sweep + n))
            }
        };
        if dilation >= wide {
            return (padded, self);
        }
        let tight = Sliding { dilation: dilation as usize, ..sliding };
        // The axis ends after the last window, or at the first tap that `ceil_mode` has added to that.
        let taps = padded.span(last).cells;
        let len = if taps < tight.kernel { tight.position(last, taps) } else { tight.position(last, taps - 1) + 1 };
        (Axis { len: len as usize, count: padded.count, rule: Rule::Sliding(tight) }, Self { start, ..self })
    }

    /// The windows of the padded axis over the source itself, with padding that takes no part.
    pub(crate) fn unpadded(&self, padded: &Axis) -> Axis {
        let sliding = padded.sliding().expect("only sliding windows have padding");
        let after = (self.start + padded.len as i64 - self.len as i64).max(0);
        let rule = Rule::Sliding(Sliding { before: sliding.before - self.start, after, ..*sliding });
        Axis { len: self.len, count: padded.count, rule }
    }

    /// Whether the padding of each window holds only copies of its own real cells.
    pub(crate) fn repeats_own_cells(&self, padded: &Axis) -> bool {
        let n = self.len as i64;
        let last = padded.span(padded.count - 1);
        let first = self.start + padded.origin(0)..self.start + padded.origin(0) + padded.span(0).cells as i64;
        let last = self.start + last.first as i64..self.start + (last.first + last.cells) as i64;
        // `padding` cells are mirrored into `real` ones.
        let fits = |padding: i64, real: i64| match self.mode {
            PaddingMode::Edge => real > 0,
            PaddingMode::Symmetric => real >= padding.clamp(1, n),
            PaddingMode::Reflect => real >= (padding + 1).clamp(1, n),
            PaddingMode::Constant | PaddingMode::Wrap => false,
        };
        padded.dilation() == 1 && fits(-first.start, first.end) && fits(last.end - n, n - last.start)
    }
}
