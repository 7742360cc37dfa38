//! Puts an array's axes in memory order, and merges those that can be walked as one.

use crate::geometry::Axis;
use crate::layout::Layout;

/// One or more of an array's axes, merged.
#[derive(Clone, Debug)]
pub(crate) struct Dim {
    pub axis: Axis,
    /// The input's stride, in cells.
    pub stride: isize,
    /// The mask's.
    pub mask: isize,
    /// What a step along it adds to the count of a [`Numbering`].
    pub place: isize,
    pub serial: isize,
    /// Its position in the list of pooled axes.
    pub pooled: Option<usize>,
}

/// Ways to count along an array's axes, with a weight for each axis, that merging must not disturb.
#[derive(Default)]
pub(crate) struct Numbering {
    /// Gives a cell's index, or its pick.
    pub places: Vec<isize>,
    /// Gives whatever else a recipe needs: an output's position, its plane or its channel.
    pub serials: Vec<isize>,
    /// Gives a cell's place in the mask.
    pub masks: Vec<isize>,
    /// Gives every pooled axis a dim of its own.
    pub apart: bool,
}

/// The weights that count row-major through the axes that have a length, and ignore the others.
pub(crate) fn row_major(rank: usize, len: impl Fn(usize) -> Option<usize>) -> Vec<isize> {
    let later =
        |axis: usize| (axis + 1..rank).filter_map(&len).fold(1isize, |cells, len| cells.saturating_mul(len as isize));
    (0..rank).map(|axis| if len(axis).is_some() { later(axis) } else { 0 }).collect()
}

/// The dims of a non-empty array, outermost first. There is at least one.
pub(crate) fn dims(layout: &Layout, windows: &[(usize, Axis)], numbering: &Numbering) -> Vec<Dim> {
    let mut dims: Vec<Dim> = Vec::with_capacity(layout.shape().len());
    let stays = |dim: &Dim| numbering.apart && dim.pooled.is_some();
    for index in layout.memory_order() {
        let pooled = windows.iter().position(|(other, _)| *other == index);
        let axis = pooled.map_or_else(|| Axis::identity(layout.shape()[index]), |pooled| windows[pooled].1.clone());
        let [place, serial, mask] = [&numbering.places, &numbering.serials, &numbering.masks]
            .map(|weights| weights.get(index).map_or(0, |&weight| weight));
        let dim = Dim { axis, stride: layout.strides()[index], mask, place, serial, pooled };
        if dim.axis.len == 1 && dim.axis.is_whole() && !stays(&dim) {
            continue;
        }
        if !dims.last_mut().is_some_and(|outer| !stays(outer) && !stays(&dim) && outer.absorb(&dim)) {
            dims.push(dim);
        }
    }
    if dims.is_empty() {
        dims.push(Dim { axis: Axis::identity(1), stride: 1, mask: 0, place: 0, serial: 0, pooled: None });
    }
    dims
}

impl Dim {
    fn absorb(&mut self, inner: &Self) -> bool {
        let whole = [inner.stride, inner.mask, inner.place, inner.serial]
            .map(|weight| weight.saturating_mul(inner.axis.len as isize));
        let cells = self.axis.len * inner.axis.len;
        let axis = match (&self.axis, &inner.axis) {
            _ if [self.stride, self.mask, self.place, self.serial] != whole => return false,
            (outer, inner) if outer.is_identity() && inner.is_identity() => Axis::identity(cells),
            (outer, inner) if outer.is_whole() && inner.is_whole() => Axis::blocks(1, cells),
            _ => return false,
        };
        *self = Self { axis, ..*inner };
        true
    }
}

/// The strides of a dense block, in cells.
pub(crate) fn dense_strides(shape: &[usize]) -> Vec<isize> {
    row_major(shape.len(), |dim| Some(shape[dim]))
}

/// The dims of a block, outermost first: from `turn` on, and then from 0.
///
/// A *turn* of 0 is the natural order. Any other moves the outer dims inside, where they fill the vectors' lanes.
pub(crate) fn order(rank: usize, turn: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..rank).map(move |place| if place + turn < rank { place + turn } else { place + turn - rank })
}
