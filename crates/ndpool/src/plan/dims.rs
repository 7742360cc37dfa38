//! Puts an array's axes in memory order, and merges those that can be walked as one.

use crate::geometry::Axis;
use crate::layout::{Layout, PerAxis};

/// One or more of an array's axes, merged.
#[derive(Clone, Debug)]
pub(super) struct Dim {
    pub axis: Axis,
    /// The input's stride, in cells.
    pub stride: isize,
    /// What a step along it adds to a cell's index: 0 if it is not pooled.
    pub place: isize,
}

/// The dims of a non-empty array, outermost first. There is at least one.
///
/// Indices are row-major in the array's own order, so `with_places` keeps apart axes that memory has in another.
pub(super) fn dims(layout: &Layout, pooled: &[(usize, Axis)], with_places: bool) -> Vec<Dim> {
    let shape = layout.shape();
    let mut dims: Vec<Dim> = Vec::with_capacity(shape.len());
    for index in layout.memory_order() {
        let later = pooled.iter().filter(|(other, _)| *other > index);
        let (axis, place) = match pooled.iter().find(|(other, _)| *other == index) {
            Some((_, axis)) => (axis.clone(), later.map(|(_, axis)| axis.len as isize).product()),
            None => (Axis::identity(shape[index]), 0),
        };
        let dim = Dim { axis, stride: layout.strides()[index], place: if with_places { place } else { 0 } };
        if dim.axis.len == 1 && dim.axis.is_whole() {
            continue;
        }
        match dims.last().and_then(|outer| outer.merged(&dim)) {
            Some(merged) => *dims.last_mut().expect("there is an outer dim") = merged,
            None => dims.push(dim),
        }
    }
    if dims.is_empty() {
        dims.push(Dim { axis: Axis::identity(1), stride: 1, place: 0 });
    }
    dims
}

impl Dim {
    fn merged(&self, inner: &Self) -> Option<Self> {
        let len = inner.axis.len as isize;
        if (self.stride, self.place) != (inner.stride.checked_mul(len)?, inner.place * len) {
            return None;
        }
        let cells = self.axis.len * inner.axis.len;
        let axis = match (&self.axis, &inner.axis) {
            (outer, inner) if outer.is_identity() && inner.is_identity() => Axis::identity(cells),
            (outer, inner) if outer.is_whole() && inner.is_whole() => Axis::blocks(1, cells),
            _ => return None,
        };
        Some(Self { axis, ..*inner })
    }
}

/// The strides of a dense block whose dims lie in order from `turn`, and then from 0. The last has stride `size`.
///
/// A *turn* of 0 is the natural order. Any other moves the outer dims inside, where they fill the vectors' lanes.
pub(super) fn dense_strides(shape: &[usize], turn: usize, size: usize) -> PerAxis<isize> {
    let mut strides: PerAxis<isize> = shape.iter().map(|_| 0).collect();
    let mut stride = size;
    for dim in order(shape.len(), turn).rev() {
        strides[dim] = stride as isize;
        stride *= shape[dim];
    }
    strides
}

/// The dims of a turned block, outermost first.
pub(super) fn order(rank: usize, turn: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..rank).map(move |place| if place + turn < rank { place + turn } else { place + turn - rank })
}
