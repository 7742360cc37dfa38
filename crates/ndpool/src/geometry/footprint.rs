//! Windows that are not boxes.

use super::axis::Axis;
use super::dims::dense_strides;

/// Which taps of a kernel belong to its windows. Those are its *places*, and there is at least one.
#[derive(Clone, Debug, PartialEq)]
pub struct Footprint {
    shape: Vec<usize>,
    strides: Vec<isize>,
    /// Row-major.
    kept: Vec<bool>,
}

impl Footprint {
    pub(crate) fn new(shape: Vec<usize>, kept: Vec<bool>) -> Self {
        Self { strides: dense_strides(&shape), shape, kept }
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(crate) fn kept(&self) -> &[bool] {
        &self.kept
    }

    /// Each place, counted row-major through the kernel.
    pub(crate) fn places(&self) -> impl Iterator<Item = usize> {
        (0..self.kept.len()).filter(|&place| self.kept[place])
    }

    pub(crate) fn area(&self) -> usize {
        self.places().count()
    }

    /// The share of the kernel that it fills.
    pub(crate) fn share(&self) -> f32 {
        self.area() as f32 / self.kept.len() as f32
    }

    /// Which tap along one dim a place is.
    pub(crate) fn tap(&self, place: usize, dim: usize) -> usize {
        place / self.strides[dim] as usize % self.shape[dim]
    }

    /// The place that is some taps further along a dim, if there is one.
    pub(crate) fn neighbour(&self, place: usize, dim: usize, taps: isize) -> Option<usize> {
        self.tap(place, dim).checked_add_signed(taps).filter(|&tap| tap < self.shape[dim])?;
        Some(place.wrapping_add_signed(taps * self.strides[dim])).filter(|&place| self.kept[place])
    }

    /// The same with its dims in another order. `None` adds one of one tap, and only such may be left out.
    pub(crate) fn arranged(&self, dims: impl IntoIterator<Item = Option<usize>>) -> Self {
        let dims: Vec<Option<usize>> = dims.into_iter().collect();
        let shape = dims.iter().map(|dim| dim.map_or(1, |dim| self.shape[dim])).collect();
        self.moved(shape, |place, dim| dims[dim].map_or(0, |own| self.tap(place, own)))
    }

    /// Its mirror image along the dims for which `flips` holds.
    pub(crate) fn flipped(&self, flips: impl Fn(usize) -> bool) -> Self {
        let tap =
            |place, dim| if flips(dim) { self.shape[dim] - 1 - self.tap(place, dim) } else { self.tap(place, dim) };
        self.moved(self.shape.clone(), tap)
    }

    /// A footprint in which each place has the taps that `tap` gives for each dim.
    fn moved(&self, shape: Vec<usize>, tap: impl Fn(usize, usize) -> usize) -> Self {
        let mut moved = Self::new(shape, vec![false; self.kept.len()]);
        for place in self.places() {
            let to: usize =
                moved.strides.iter().enumerate().map(|(dim, &stride)| tap(place, dim) * stride as usize).sum();
            moved.kept[to] = true;
        }
        moved
    }

    /// Whether some place is a real cell in all windows, so that none is empty.
    pub(crate) fn fills_every_window(&self, axes: &[Axis]) -> bool {
        let ends: Vec<_> = axes.iter().map(|axis| [0, axis.count - 1].map(|window| axis.taps(window, false))).collect();
        let is_real = |place, dim: usize| ends[dim].iter().all(|taps| taps.contains(&self.tap(place, dim)));
        self.places().any(|place| (0..axes.len()).all(|dim| is_real(place, dim)))
    }
}
