//! A box of an array's windows, seen from just the cells that they hold.

use super::axis::{Axis, Rule};
use super::sliding::Sliding;
use std::ops::Range;

/// Where a part lies along one axis of the whole array.
#[derive(Clone, Debug)]
pub(crate) struct PartAxis {
    pub whole: Axis,
    pub pooled: bool,
    /// Not empty.
    pub windows: Range<usize>,
}

impl PartAxis {
    pub fn cells(&self) -> Range<usize> {
        self.whole.cells_with_halo(&self.windows)
    }

    /// The part's windows over its own cells. They have padding only where the whole axis ends.
    pub fn local(&self) -> Axis {
        let (cells, first) = (self.cells(), self.windows.start);
        let rule = match self.whole.sliding() {
            Some(sliding) => Rule::Sliding(Sliding {
                before: cells.start as i64 - sliding.position(first, 0),
                after: if cells.end == self.whole.len { sliding.after } else { 0 },
                ..*sliding
            }),
            None => Rule::Part(Box::new(self.whole.clone()), first),
        };
        Axis { len: cells.len(), count: self.windows.len(), rule }
    }
}
