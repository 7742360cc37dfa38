//! Puts an array's axes in memory order, and merges those that can be walked as one. The results are its *dims*.

use super::axis::Axis;
use crate::array::Layout;

/// One or more of an array's axes, merged.
#[derive(Clone, Debug)]
pub(crate) struct Dim {
    pub axis: Axis,
    /// The input's stride, in cells.
    pub stride: isize,
    /// What a step along it adds to each count of a [`Numbering`].
    pub mask: isize,
    pub weight: isize,
    pub index: isize,
    pub serial: isize,
    /// Its position in the list of pooled axes.
    pub pooled: Option<usize>,
}

/// Ways to count along an array's axes, as a stride for each axis. Axes merge only if every count allows it.
#[derive(Default)]
pub(crate) struct Numbering {
    /// Gives a cell's position in the mask.
    pub mask: Vec<isize>,
    /// Gives the position of a cell's weight.
    pub weight: Vec<isize>,
    /// Gives a cell's index.
    pub index: Vec<isize>,
    /// Gives whatever else the operator counts: a result's position, its plane or its channel.
    pub serial: Vec<isize>,
    /// Gives every pooled axis a dim of its own.
    pub apart: bool,
}

/// The strides that count row-major through the axes that have a length, and are 0 on the others.
pub(crate) fn row_major(rank: usize, len: impl Fn(usize) -> Option<usize>) -> Vec<isize> {
    let later =
        |axis: usize| (axis + 1..rank).filter_map(&len).fold(1isize, |cells, len| cells.saturating_mul(len as isize));
    (0..rank).map(|axis| if len(axis).is_some() { later(axis) } else { 0 }).collect()
}

/// The strides of a dense block, in cells.
pub fn dense_strides(shape: &[usize]) -> Vec<isize> {
    row_major(shape.len(), |dim| Some(shape[dim]))
}

/// A product that saturates, since some are only compared with a limit.
pub fn product(factors: impl IntoIterator<Item = usize>) -> usize {
    factors.into_iter().fold(1, usize::saturating_mul)
}

/// The cells along each axis.
pub fn cell_shape(axes: &[Axis]) -> Vec<usize> {
    axes.iter().map(|axis| axis.len).collect()
}

/// The windows along each axis.
pub fn window_shape(axes: &[Axis]) -> Vec<usize> {
    axes.iter().map(|axis| axis.count).collect()
}

/// The dims of a non-empty array, outermost first. There is at least one.
pub(crate) fn merged_dims(layout: &Layout, windows: &[(usize, Axis)], numbering: &Numbering) -> Vec<Dim> {
    let mut dims: Vec<Dim> = Vec::with_capacity(layout.shape().len());
    let stays = |dim: &Dim| numbering.apart && dim.pooled.is_some();
    for number in layout.memory_order() {
        let pooled = windows.iter().position(|(other, _)| *other == number);
        let axis = pooled.map_or_else(|| Axis::identity(layout.shape()[number]), |pooled| windows[pooled].1.clone());
        let [mask, weight, index, serial] = [&numbering.mask, &numbering.weight, &numbering.index, &numbering.serial]
            .map(|strides| strides.get(number).map_or(0, |&stride| stride));
        let dim = Dim { axis, stride: layout.strides()[number], mask, weight, index, serial, pooled };
        if dim.axis.is_point() && !stays(&dim) {
            continue;
        }
        if !dims.last_mut().is_some_and(|outer| !stays(outer) && !stays(&dim) && outer.absorb(&dim)) {
            dims.push(dim);
        }
    }
    if dims.is_empty() {
        dims.push(Dim::new(Axis::identity(1), 1));
    }
    dims
}

impl Dim {
    /// One that no numbering counts along.
    pub fn new(axis: Axis, stride: isize) -> Self {
        Self { axis, stride, mask: 0, weight: 0, index: 0, serial: 0, pooled: None }
    }

    /// Merges the next inner dim into this one, if the two can be walked as one. Returns whether it did.
    fn absorb(&mut self, inner: &Self) -> bool {
        let strides = |dim: &Self| [dim.stride, dim.mask, dim.weight, dim.index, dim.serial];
        let cells = self.axis.len * inner.axis.len;
        let axis = match (&self.axis, &inner.axis) {
            _ if strides(self) != strides(inner).map(|stride| stride.saturating_mul(inner.axis.len as isize)) => {
                return false;
            }
            (outer, inner) if outer.is_identity() && inner.is_identity() => Axis::identity(cells),
            (outer, inner) if outer.is_whole() && inner.is_whole() => Axis::blocks(1, cells),
            _ => return false,
        };
        *self = Self { axis, ..*inner };
        true
    }
}
