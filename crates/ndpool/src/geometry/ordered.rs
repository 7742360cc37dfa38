//! Windows of any lengths that move only forward, as offsets give them.

use super::WindowTable;
use std::ops::Range;
use std::sync::OnceLock;

/// A table without weights, and what the scheduler asks of it. None of its answers takes a walk over the windows.
#[derive(Debug)]
pub struct OrderedTable {
    table: WindowTable,
    /// Whether each window ends no sooner than it starts, and neither the starts nor the ends ever fall.
    pub(crate) is_ordered: bool,
    /// The cells of all windows together, and of the longest and the shortest.
    pub(crate) cells: usize,
    pub(crate) longest: usize,
    pub(crate) shortest: usize,
    /// Whether no two share a cell.
    is_disjoint: bool,
    most_holding: OnceLock<usize>,
}

/// Comparing the windows would take as long as pooling them, so a table equals only itself.
impl PartialEq for OrderedTable {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl OrderedTable {
    /// Lists some windows in `room`, which is empty and has the capacity for them.
    pub(crate) fn new(windows: impl Iterator<Item = Range<usize>>, mut room: Vec<Range<usize>>) -> Self {
        let (mut is_ordered, mut is_disjoint, mut before) = (true, true, 0..0);
        let (mut cells, mut longest, mut shortest) = (0usize, 0, usize::MAX);
        let mut len = 0;
        // Unlike `extend`, this loop keeps all those in registers.
        for (place, window) in room.spare_capacity_mut().iter_mut().zip(windows) {
            is_ordered &= (before.start <= window.start) & (before.end <= window.end) & (window.start <= window.end);
            is_disjoint &= before.end <= window.start;
            let own = window.end.wrapping_sub(window.start);
            (cells, longest, shortest) = (cells.saturating_add(own), longest.max(own), shortest.min(own));
            before = place.write(window).clone();
            len += 1;
        }
        // SAFETY: so many have just been written.
        unsafe { room.set_len(len) };
        Self { table: room.into(), is_ordered, cells, longest, shortest, is_disjoint, most_holding: OnceLock::new() }
    }

    #[inline]
    pub(crate) fn ranges(&self) -> &[Range<usize>] {
        self.table.ranges()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.table.bytes()
    }

    /// The most windows that hold one cell.
    pub(super) fn most_holding(&self) -> usize {
        if self.is_disjoint {
            return 1;
        }
        *self.most_holding.get_or_init(|| {
            // If one more window than so far holds the start of this one, it is the one that many places before.
            let ranges = self.ranges();
            (0..ranges.len())
                .fold(1, |most, at| most + usize::from(most <= at && ranges[at - most].end > ranges[at].start))
        })
    }

    /// Whether [`atoms`](Self::atoms) leave less to do than the `len` cells did.
    pub(super) fn has_few_atoms(&self, len: usize) -> bool {
        self.is_disjoint || 16 * self.ranges().len() <= len
    }

    /// Cuts the windows' cells wherever one starts or ends, and into at most `longest`. Returns those *atoms*, and the
    /// atoms of each window.
    pub(super) fn atoms(&self, longest: usize) -> [Vec<Range<usize>>; 2] {
        let ranges = self.ranges();
        let (mut atoms, mut windows) = (Vec::new(), vec![0..0; ranges.len()]);
        // So many windows have started, and so many of those have ended.
        let (mut at, mut started, mut ended) = (0, 0, 0);
        while ended < ranges.len() {
            let starts = ranges.get(started).is_some_and(|next| next.start <= ranges[ended].end);
            let edge = if starts { ranges[started].start } else { ranges[ended].end };
            if ended < started {
                atoms.extend((at..edge).step_by(longest).map(|start| start..edge.min(start + longest)));
            }
            at = edge;
            if starts {
                windows[started].start = atoms.len();
                started += 1;
            } else {
                windows[ended].end = atoms.len();
                ended += 1;
            }
        }
        [atoms, windows]
    }
}

/// A bound on the cells of a tile of `windows` out of `count`, which lie among `len` cells.
///
/// Since they may lie anywhere, it is tiles that are [cut](super::Axis::tile_ends) to keep to it. With a quarter to spare,
/// few are cut short.
pub(super) fn tile_cells(windows: usize, count: usize, len: usize, longest: usize) -> usize {
    let usual = (windows - 1) as f64 * len as f64 / count as f64;
    longest.max(1).saturating_add((1.25 * usual) as usize)
}
