//! Where fractional windows start, which differs from plane to plane.

/// The windows along one axis, before a sample has placed them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fractional {
    /// The last cell at which a window can start.
    pub last: usize,
    pub count: usize,
}

macro_rules! starts {
    ($name:ident, $float:ident) => {
        /// Appends each window's first cell. Every step rounds in the sample's type, as PyTorch's does.
        pub fn $name(&self, sample: $float, starts: &mut Vec<usize>) {
            let alpha = self.last as $float / (self.count - 1) as $float;
            let position = |window: $float| (window + sample) * alpha;
            let (first, windows) = (position(0.0) as usize, self.count - 1);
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
}
