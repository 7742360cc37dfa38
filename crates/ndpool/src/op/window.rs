//! Which cells belong to each output, as users ask for it.

use crate::array::{Element, Scalar};
use ndarray::{ArrayRef, Dimension};
use std::sync::Arc;

/// Which cells belong to each output.
///
/// Sizes follow the order of the pooled axes, and a single entry serves them all.
///
/// ```
/// use ndpool::{Bins, Padding, Window};
///
/// let stem = Window::sliding([3, 3]).stride([2, 2]).padding([1, 1]);
/// let blur = Window::sliding([5]).stride([1]).padding(Padding::Same);
/// let grid = Window::adaptive([Some(7), None]).bins(Bins::Partition);
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    pub(crate) size: Size,
    // A list that is not given is `None`. Comparing two empty ones costs some processors a tenth of a tiny call.
    pub(crate) stride: Option<Vec<usize>>,
    pub(crate) dilation: Option<Vec<usize>>,
    pub(crate) padding: Padding,
    pub(crate) padding_mode: Option<Vec<Option<PaddingMode>>>,
    pub(crate) padding_value: Scalar,
    /// The [`bits`] of its taps, row-major over the kernel.
    pub(crate) footprint: Option<Arc<[u64]>>,
    pub(crate) ceil_mode: bool,
    pub(crate) bins: Bins,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Size {
    Kernel(Vec<usize>),
    Output(Vec<Option<usize>>),
    FractionalOutput(Vec<usize>, Vec<usize>),
    FractionalRatio(Vec<usize>, Vec<f64>),
    Levels(Vec<usize>),
    /// The number of windows.
    Offsets(usize),
}

impl Window {
    /// Windows of `kernel_size` cells that move by a fixed stride, by default their own size.
    pub fn sliding(kernel_size: impl IntoIterator<Item = usize>) -> Self {
        Self::new(Size::Kernel(kernel_size.into_iter().collect()))
    }

    /// Sliding windows of any shape. The array is the kernel, with an axis for each pooled axis, and only its true taps
    /// belong to a window. One that this leaves without a real cell gives [`empty`](crate::Pool::empty).
    ///
    /// ```
    /// use ndarray::array;
    /// use ndpool::{Padding, Pool, Window};
    ///
    /// let neighbours = Window::footprint(&array![true, false, true]).stride([1]).padding(Padding::Same);
    /// assert_eq!(Pool::max(neighbours).forward(&array![1, 5, 2, 0])?, array![5, 2, 5, 2]);
    /// # Ok::<(), ndpool::Error>(())
    /// ```
    pub fn footprint<D: Dimension>(footprint: &ArrayRef<bool, D>) -> Self {
        let places = footprint.iter().enumerate().filter_map(|(place, &kept)| kept.then_some(place));
        Self { footprint: Some(bits(footprint.len(), places)), ..Self::sliding(footprint.shape().iter().copied()) }
    }

    /// Windows that divide each axis into `output_size` bins. `None` keeps an axis as it is.
    pub fn adaptive(output_size: impl IntoIterator<Item: Into<Option<usize>>>) -> Self {
        Self::new(Size::Output(output_size.into_iter().map(Into::into).collect()))
    }

    /// One window over the whole of each pooled axis.
    pub fn global() -> Self {
        Self::adaptive([1])
    }

    /// So many windows of any lengths along one axis. Each run says where they lie, by its
    /// [offsets](crate::Operands::offsets).
    pub fn offsets(windows: usize) -> Self {
        Self::new(Size::Offsets(windows))
    }

    /// `output_size` windows of `kernel_size` cells, spread over each axis at random, for a maximum or a minimum.
    ///
    /// Each plane has its own, placed by a [seed](crate::Operands::seed) or by [samples](crate::Operands::samples).
    pub fn fractional(
        kernel_size: impl IntoIterator<Item = usize>,
        output_size: impl IntoIterator<Item = usize>,
    ) -> Self {
        Self::new(Size::FractionalOutput(kernel_size.into_iter().collect(), output_size.into_iter().collect()))
    }

    /// Like [`fractional`](Self::fractional), with `max(1, floor(length * output_ratio))` windows.
    pub fn fractional_ratio(
        kernel_size: impl IntoIterator<Item = usize>,
        output_ratio: impl IntoIterator<Item = f64>,
    ) -> Self {
        Self::new(Size::FractionalRatio(kernel_size.into_iter().collect(), output_ratio.into_iter().collect()))
    }

    /// Adaptive grids with each of `levels` bins along every pooled axis, for a maximum, minimum, sum or mean.
    ///
    /// The result has all the bins along its first pooled axis, level after level and row-major within a level. Its
    /// other pooled axes have length 1: levels `[1, 2]` turn `(N, C, H, W)` into `(N, C, 5, 1)`.
    pub fn spatial_pyramid(levels: impl IntoIterator<Item = usize>) -> Self {
        Self::new(Size::Levels(levels.into_iter().collect()))
    }

    fn new(size: Size) -> Self {
        Self {
            size,
            stride: None,
            dilation: None,
            padding: Padding::Valid,
            padding_mode: None,
            padding_value: Scalar::Integer(0),
            footprint: None,
            ceil_mode: false,
            bins: Bins::Cover,
        }
    }

    /// Sets the distance from one sliding window to the next.
    #[must_use]
    pub fn stride(self, stride: impl IntoIterator<Item = usize>) -> Self {
        Self { stride: given(stride), ..self }
    }

    /// Sets the distance between a sliding window's cells, 1 by default.
    #[must_use]
    pub fn dilation(self, dilation: impl IntoIterator<Item = usize>) -> Self {
        Self { dilation: given(dilation), ..self }
    }

    /// Sets the padding of sliding windows: a number per axis, a `(before, after)` pair per axis, or a rule.
    #[must_use]
    pub fn padding(self, padding: impl Into<Padding>) -> Self {
        Self { padding: padding.into(), ..self }
    }

    /// Says what the padding of each axis holds. With `None`, the default, it takes no part in the result.
    ///
    /// ```
    /// use ndarray::array;
    /// use ndpool::{PaddingMode, Pool, Window};
    ///
    /// let around = Window::sliding([3]).stride([1]).padding([1]).padding_mode([PaddingMode::Wrap]);
    /// assert_eq!(Pool::max(around).forward(&array![1, 2, 3, 9])?, array![9, 3, 9, 9]);
    /// # Ok::<(), ndpool::Error>(())
    /// ```
    #[must_use]
    pub fn padding_mode(self, modes: impl IntoIterator<Item: Into<Option<PaddingMode>>>) -> Self {
        Self { padding_mode: Some(modes.into_iter().map(Into::into).collect()), ..self }
    }

    /// Sets the value of [`PaddingMode::Constant`], 0 by default. It may be of any type, as long as the input's can hold it.
    #[must_use]
    pub fn padding_value<T: Element>(self, value: T) -> Self {
        Self { padding_value: Scalar::of(value), ..self }
    }

    /// Keeps a last sliding window that the end of the axis cuts short.
    #[must_use]
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        Self { ceil_mode, ..self }
    }

    /// Sets how adaptive bins divide an axis.
    #[must_use]
    pub fn bins(self, bins: Bins) -> Self {
        Self { bins, ..self }
    }
}

fn given<T>(entries: impl IntoIterator<Item = T>) -> Option<Vec<T>> {
    Some(entries.into_iter().collect::<Vec<_>>()).filter(|entries| !entries.is_empty())
}

/// How far sliding windows extend past the ends of an axis. Without a [`PaddingMode`], the padding takes no part.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// No padding.
    Valid,
    /// Enough for `ceil(length / stride)` windows. An odd cell goes after.
    Same,
    /// Like [`Same`](Self::Same), but an odd cell goes before.
    SameLower,
    /// By `(before, after)` cells on each axis.
    Explicit(Vec<(usize, usize)>),
}

impl From<&[usize]> for Padding {
    fn from(cells: &[usize]) -> Self {
        Self::Explicit(cells.iter().map(|&each| (each, each)).collect())
    }
}

impl<const N: usize> From<[usize; N]> for Padding {
    fn from(cells: [usize; N]) -> Self {
        cells[..].into()
    }
}

impl<const N: usize> From<[(usize, usize); N]> for Padding {
    fn from(pairs: [(usize, usize); N]) -> Self {
        Self::Explicit(pairs.into())
    }
}

/// What padding holds. The names are those of `numpy.pad`, and each example is the padding before `a b c d`.
///
/// A copy of a masked cell is masked, and its index and gradient are those of its source. A constant has the index -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PaddingMode {
    /// The window's [`padding_value`](Window::padding_value).
    Constant,
    /// `a a a`, which SciPy calls `nearest`.
    Edge,
    /// `d c b`, which SciPy calls `mirror`.
    Reflect,
    /// `c b a`, which SciPy calls `reflect`.
    Symmetric,
    /// `b c d`.
    Wrap,
}

/// How `m` adaptive bins divide `n` cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bins {
    /// Bin `i` is `floor(i*n/m) .. ceil((i+1)*n/m)`, as in PyTorch. Neighbours may share a cell.
    Cover,
    /// Bin `i` is `floor(i*n/m) .. floor((i+1)*n/m)`, and at least its first cell.
    Partition,
    /// Each bin has `floor(n/m)` cells, and the last takes the rest. Needs `m <= n`.
    Block,
    /// Bin `i` is the real interval `i*n/m .. (i+1)*n/m`, and a cell counts by the share of it that lies inside, as in
    /// OpenCV's `INTER_AREA`. It is for a mean, or a sum with a float result.
    Area,
}

/// `len` bits, from the lowest of the first word on, of which those at `places` are set.
pub(crate) fn bits(len: usize, places: impl IntoIterator<Item = usize>) -> Arc<[u64]> {
    let word = u64::BITS as usize;
    let mut words = vec![0u64; len.div_ceil(u64::BITS as usize)];
    places.into_iter().for_each(|place| words[place / word] |= 1 << (place % word));
    words.into()
}
