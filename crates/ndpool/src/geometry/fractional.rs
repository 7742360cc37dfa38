//! Where fractional windows start, which differs from plane to plane.

use super::axis::Axis;

/// The windows along one axis, before a sample has placed them.
#[derive(Clone, Copy, Debug)]
pub struct Fractional {
    /// The last cell at which a window can start.
    pub last: usize,
    pub count: usize,
}

macro_rules! starts {
    ($name:ident, $float:ident) => {
        /// Appends each window's first cell. Every step rounds in the sample's type, as PyTorch's does.
        pub(crate) fn $name(&self, sample: $float, starts: &mut Vec<usize>) {
            let alpha = self.last as $float / (self.count - 1) as $float;
            let position = |window: $float| (window + sample) * alpha;
            let first = position(0.0) as usize;
            let windows = self.count - 1;
            // Only the conversion to `i32` has a vector instruction everywhere.
            if self.last.max(windows) < 1 << 24 && (0.0..=1.0).contains(&sample) {
                // SAFETY: where there is a window to place, its position is from 0 to about `last`.
                let whole = |window: i32| unsafe { position(window as $float).to_int_unchecked::<i32>() };
                let start = |window| (whole(window) - first as i32).min(self.last as i32) as u32 as usize;
                starts.extend((0..windows as i32).map(start));
            } else {
                starts.extend((0..windows).map(|window| (position(window as $float) as usize - first).min(self.last)));
            }
            starts.push(self.last);
        }
    };
}

impl Fractional {
    starts!(starts_f32, f32);
    starts!(starts_f64, f64);

    /// For each window on an axis of `len` cells, all the cells that any sample could give it.
    pub fn bounds(self, len: usize) -> Axis {
        let Self { last, count } = self;
        // Window `i` starts at `i * alpha`, rounded down or up. The slack is more than `f32` can add to that.
        let alpha = last as f64 / (count.max(2) - 1) as f64;
        let slack = last as f64 / f64::from(1 << 20);
        let bounds = |window: usize| {
            let start = if window + 1 == count { last as f64 } else { window as f64 * alpha };
            (start - slack) as usize..((start + slack) as usize + 1).min(last) + len - last
        };
        Axis::of_table(len, (0..count).map(bounds).collect())
    }
}
