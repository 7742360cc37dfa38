//! Which of a window's sorted cells a quantile names. The arithmetic is that of `numpy.quantile`.

/// The cell at `q * (cells - 1)` in sorted order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub struct Quantile {
    pub q: f64,
    pub rounding: Rounding,
}

/// Which cell a position between two names.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub enum Rounding {
    #[default]
    Down,
    Up,
    /// Halves go to the even rank.
    Nearest,
    /// As in the percentiles of SciPy and scikit-image: `q` is a share of the cells, and not of the gaps between them.
    Share,
}

impl Quantile {
    /// How many of this many cells come before it.
    #[inline(always)]
    pub(crate) fn rank(self, cells: usize) -> usize {
        let position = self.q * (cells.max(1) - 1) as i64 as f64;
        let below = position as i64;
        let fraction = position - below as f64;
        let up = match self.rounding {
            Rounding::Down => false,
            Rounding::Up => fraction > 0.0,
            Rounding::Nearest => fraction > 0.5 || (fraction == 0.5 && below % 2 == 1),
            Rounding::Share => return ((self.q * cells as i64 as f64) as i64 as usize).min(cells.max(1) - 1),
        };
        below as usize + usize::from(up)
    }

    /// Its weight in a linear interpolation between the cells below and above. Where those are one cell, each gets a
    /// half, since a weight of 0 would turn an infinity into NaN.
    #[inline(always)]
    pub(crate) fn weight(self, cells: f64) -> f64 {
        let position = self.q * (cells - 1.0);
        let fraction = position - position.floor();
        let above = if fraction > 0.0 { fraction } else { 0.5 };
        if self.rounding == Rounding::Up { above } else { 1.0 - above }
    }
}
