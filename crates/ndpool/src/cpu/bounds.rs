//! Checks the addresses that a kernel is about to touch against the memory that its step has been given.
//!
//! A [`Reach`] is the bytes that some loops cover. With debug checks on, each thread lists the memory of the step that it
//! runs, and every call of a kernel checks its arguments against that list.

use arrayvec::ArrayVec;
use std::cell::RefCell;
use std::ops::Range;

/// A step has four operands, and a few buffers of its own.
const MOST_GRANTS: usize = 12;

thread_local!(static GRANTED: RefCell<ArrayVec<Range<usize>, MOST_GRANTS>> = const { RefCell::new(ArrayVec::new_const()) });

/// Takes back all the memory that this thread's kernels have been [granted](grant).
pub(crate) fn revoke_all() {
    if cfg!(debug_checks) {
        let _ = GRANTED.try_with(|granted| granted.borrow_mut().clear());
    }
}

/// Lets this thread's kernels touch some memory.
pub(crate) fn grant(memory: Range<usize>) {
    if cfg!(debug_checks) {
        let _ = GRANTED.try_with(|granted| {
            let mut granted = granted.borrow_mut();
            match granted.iter_mut().find(|known| known.start == memory.start) {
                Some(known) => known.end = known.end.max(memory.end),
                None => granted.push(memory),
            }
        });
    }
}

pub(crate) fn addresses(memory: *const [u8]) -> Range<usize> {
    memory.addr()..memory.addr() + memory.len()
}

/// The lowest and the highest address of the cells that some loops visit, unless they visit none.
#[derive(Clone, Copy)]
#[must_use]
pub(crate) struct Reach(Option<[i128; 2]>);

impl Reach {
    pub fn of(cell: *const u8) -> Self {
        Self(Some([cell.addr() as i128; 2]))
    }

    /// Repeats it `len` times, `stride` bytes apart.
    pub fn along(self, len: usize, stride: isize) -> Self {
        let distance = (len as i128 - 1) * stride as i128;
        Self(self.0.filter(|_| len > 0).map(|[low, high]| [low + distance.min(0), high + distance.max(0)]))
    }

    pub fn moved(self, bytes: isize) -> Self {
        Self(self.0.map(|ends| ends.map(|end| end + bytes as i128)))
    }

    /// The memory of its cells, if each has `size` bytes.
    pub fn memory(self, size: usize) -> Range<usize> {
        self.0.map_or(0..0, |[low, high]| low as usize..high as usize + size)
    }

    fn is_inside(self, memory: &Range<usize>) -> bool {
        self.0.is_none_or(|[low, high]| memory.start as i128 <= low && high < memory.end as i128)
    }

    /// Panics unless its cells lie in `memory`, which must be whole cells.
    #[track_caller]
    pub fn assert_inside(self, memory: &Range<usize>, what: &str) {
        assert!(self.is_inside(memory), "{what} would overrun {memory:x?}: {:x?}", self.0);
    }

    /// Panics unless its cells lie in one piece of the memory that has been [granted](grant).
    #[track_caller]
    pub fn assert_granted(self, what: &str) {
        let _ = GRANTED.try_with(|granted| {
            let granted = granted.borrow();
            let is_inside = self.0.is_none() || granted.iter().any(|memory| self.is_inside(memory));
            assert!(is_inside, "{what} would overrun {granted:x?}: {:x?}", self.0);
        });
    }
}
