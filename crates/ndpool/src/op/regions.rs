//! Regions of interest: boxes in a batch of images, each of which is pooled to a grid of bins.

use crate::array::{DType, Layout, Result, mismatch, require};

/// The most samples that a bin may be asked to have along one axis.
const MAX_SAMPLING_RATIO: usize = 4096;

/// Pools boxes of `(N, C, *spatial)` images to `(boxes, C, *output_size)`, as torchvision's `roi_align` and `roi_pool` do.
///
/// A box is a row: the number of its image, and then two corners, each with the last axis first. In 2-D that is
/// `[image, x1, y1, x2, y2]`. It may be empty, reversed or outside its image.
///
/// ```
/// use ndarray::array;
/// use ndpool::Regions;
///
/// let (images, boxes) = (array![[[0.0f32, 10.0, 20.0, 30.0]]], array![[0.0, 1.0, 3.0]]);
/// assert_eq!(Regions::align([2]).forward(&images, &boxes)?, array![[[15.0, 25.0]]]);
/// assert_eq!(Regions::pool([1]).forward(&images, &boxes)?, array![[[30.0]]]);
/// # Ok::<(), ndpool::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Regions {
    pub(crate) interpolates: bool,
    pub(crate) output_size: Vec<usize>,
    pub(crate) spatial_scale: f64,
    pub(crate) sampling_ratio: usize,
    pub(crate) aligned: bool,
}

impl Regions {
    /// RoI align: each bin is the mean of a grid of linearly interpolated samples. `output_size` has the bins along each
    /// pooled axis, or one number for all.
    pub fn align(output_size: impl IntoIterator<Item = usize>) -> Self {
        Self { interpolates: true, ..Self::pool(output_size) }
    }

    /// RoI pool: a box is rounded to whole cells, and each bin is their maximum. It is NaN if a cell is, and 0 if empty.
    pub fn pool(output_size: impl IntoIterator<Item = usize>) -> Self {
        let output_size = output_size.into_iter().collect();
        Self { interpolates: false, output_size, spatial_scale: 1.0, sampling_ratio: 0, aligned: false }
    }

    /// Sets the factor that turns a box's coordinates into cells, 1 by default.
    #[must_use]
    pub fn spatial_scale(self, spatial_scale: f64) -> Self {
        Self { spatial_scale, ..self }
    }

    /// For [`align`](Self::align): sets a bin's samples along each axis, up to 4096. By default, and for 0, it has one for
    /// each cell that it spans.
    #[must_use]
    pub fn sampling_ratio(self, sampling_ratio: usize) -> Self {
        Self { sampling_ratio, ..self }
    }

    /// For [`align`](Self::align): whether a cell's centre lies half a cell past its index. Otherwise it lies at its
    /// index, and a box spans at least one cell.
    #[must_use]
    pub fn aligned(self, aligned: bool) -> Self {
        Self { aligned, ..self }
    }

    /// Whether its gradient follows the indices that a forward pass writes.
    #[doc(hidden)]
    pub fn has_indices(&self) -> bool {
        !self.interpolates
    }

    /// The shape of the result, for images and boxes of these shapes. It checks all but the boxes' values.
    #[doc(hidden)]
    pub fn output_shape(&self, dtype: DType, input: &[usize], boxes: &[usize]) -> Result<Vec<usize>> {
        let Self { interpolates, ref output_size, spatial_scale, sampling_ratio, aligned } = *self;
        if !dtype.is_float() {
            return Err(mismatch!("regions are pooled from floats, but the input is {dtype}"));
        }
        if !interpolates && (aligned || sampling_ratio > 0) {
            return Err(mismatch!("sampling_ratio and aligned are options of RoI align, not of RoI pool"));
        }
        require!((3..=5).contains(&input.len()), "input has shape {input:?}, but must be (N, C) and 1 to 3 axes more");
        let spatial = &input[2..];
        let dims = input.len() - 2;
        let cells = spatial.iter().try_fold(1usize, |cells, &len| cells.checked_mul(len)).unwrap_or(usize::MAX);
        require!(
            (1..1 << 31).contains(&cells),
            "input has planes of shape {spatial:?}, but they must have 1 to 2^31 - 1 cells"
        );
        let row = 1 + 2 * dims;
        require!(
            matches!(boxes, &[_, len] if len == row),
            "boxes has shape {boxes:?}, but for {dims}-D images must be (K, {row})"
        );
        let entries = output_size.len();
        require!(entries == 1 || entries == dims, "output_size has {entries} entries, but the images are {dims}-D");
        require!(spatial_scale.is_finite(), "spatial_scale is {spatial_scale}, but must be finite");
        require!(
            sampling_ratio <= MAX_SAMPLING_RATIO,
            "sampling_ratio is {sampling_ratio}, but must be at most {MAX_SAMPLING_RATIO}"
        );
        let shape: Vec<usize> =
            [boxes[0], input[1]].into_iter().chain(output_size.iter().copied().cycle().take(dims)).collect();
        Layout::row_major(&shape).check("result").map(|()| shape)
    }
}
