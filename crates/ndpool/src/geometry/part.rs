//! A box of an array's windows, seen from just the cells that they hold.

use super::axis::{Axis, Rule};
use super::extension::Extension;
use super::sliding::Sliding;
use std::ops::Range;

/// Where a part lies along one axis of the whole array.
#[derive(Clone, Debug)]
pub(crate) struct PartAxis {
    pub whole: Axis,
    pub extension: Option<Extension>,
    pub pooled: bool,
    /// Not empty.
    pub windows: Range<usize>,
}

impl PartAxis {
    /// The cells of the whole array's source.
    pub fn source_len(&self) -> usize {
        self.extension.map_or(self.whole.len, |extension| extension.len)
    }

    /// The cells of the source that it needs, and their extension. See [`Extension::needed`].
    pub fn source(&self) -> (Range<usize>, Option<Extension>) {
        let cells = self.whole.cells_with_halo(&self.windows);
        self.extension.map_or((cells.clone(), None), |extension| extension.needed(&cells))
    }

    pub fn cells(&self) -> Range<usize> {
        self.source().0
    }

    /// The part's windows over its own cells. They have padding only where the whole axis ends.
    pub fn local(&self) -> Axis {
        let cells = self.whole.cells_with_halo(&self.windows);
        let first = self.windows.start;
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
