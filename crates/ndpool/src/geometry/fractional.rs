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
            // Signed, because only those convert in one instruction.
            let start = |window: i64| ((window as $float + sample) * alpha) as i64 - (sample * alpha) as i64;
            starts.extend((0..self.count as i64 - 1).map(|window| (start(window) as usize).min(self.last)));
            starts.push(self.last);
        }
    };
}

impl Fractional {
    starts!(starts_f32, f32);
    starts!(starts_f64, f64);
}
