//! Area bins, which cut cells. A cell counts by how much of it lies in a bin.

use super::axis::{Axis, Rule, gcd};
use crate::op::Bins;

/// Bins side by side, measured in the largest unit in which they and the cells have whole lengths. A cell's *weight* in a
/// bin is the length that the two have in common, so sums of integers stay exact.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Areas {
    /// The length of a bin, and so the sum of its weights.
    pub bin: usize,
    /// That of a cell.
    pub cell: usize,
    /// How far into its first cell the first bin starts.
    pub phase: usize,
}

impl Areas {
    /// The same from a later bin on.
    pub fn from(self, bin: usize) -> Self {
        let start = bin as u128 * self.bin as u128 + self.phase as u128;
        Self { phase: (start % self.cell as u128) as usize, ..self }
    }
}

impl Axis {
    /// Whether its windows are area bins. A sum over them weighs each cell.
    pub(crate) fn cuts_cells(&self) -> bool {
        match &self.rule {
            Rule::Part(whole, _) => whole.cuts_cells(),
            rule => *rule == Rule::Adaptive(Bins::Area),
        }
    }

    /// For an axis of a pass that has area bins. Its other axes have bins of whole cells, or are their backward axes.
    pub(crate) fn areas(&self) -> Areas {
        if let Rule::Part(whole, first) = &self.rule {
            return whole.areas().from(*first);
        }
        let unit = gcd(self.len, self.count);
        Areas { bin: self.len / unit, cell: self.count / unit, phase: 0 }
    }

    /// Two axes that sum its long bins between them: the first in plain sums, and the second by their weights.
    ///
    /// The whole cells of a bin weigh the same, so the first merges all but one or two of them. That leaves bins of
    /// fewer than three cells, which cut the same cells at the same points.
    pub(crate) fn in_two_sums(&self) -> Option<[Self; 2]> {
        let Areas { bin, cell, phase } = self.areas();
        let merged = (bin / cell).checked_sub(2).filter(|&merged| merged > 0)?;
        if !self.cuts_cells() {
            return Some([self.clone(), Self::identity(self.count)]);
        }
        let mut windows = Vec::new();
        let mut next = 0;
        for number in 0..self.count as u128 {
            let first_whole = (phase as u128 + number * bin as u128).div_ceil(cell as u128) as usize;
            windows.extend((next..first_whole).map(|cell| cell..cell + 1));
            next = first_whole + 1 + merged;
            windows.push(first_whole..next);
        }
        windows.extend((next..self.len).map(|cell| cell..cell + 1));
        Some([Self::listed(self.len, windows), self.shortened(merged)])
    }

    /// Area bins that each have so many whole cells fewer.
    fn shortened(&self, cells: usize) -> Self {
        let rule = match &self.rule {
            Rule::Part(whole, first) => Rule::Part(Box::new(whole.shortened(cells)), *first),
            rule => rule.clone(),
        };
        Self { len: self.len - self.count * cells, count: self.count, rule }
    }

    /// The same windows, with each of their cells counted whole.
    pub(crate) fn uncut(&self) -> Self {
        let rule = match &self.rule {
            Rule::Part(whole, first) => Rule::Part(Box::new(whole.uncut()), *first),
            Rule::Adaptive(Bins::Area) => Rule::Adaptive(Bins::Cover),
            rule => rule.clone(),
        };
        Self { rule, ..*self }
    }
}
