//! Makes one level of one box of a pyramid with the [halving](crate::cpu::kernel::loops::halving) loop.

use crate::cpu::kernel::cursor::Loop;
use crate::cpu::kernel::loops::halving::{MAX_ROWS, Rows};
use crate::cpu::simd::Compiled;
use crate::cpu::tuning::PREFETCH_DISTANCE;
use crate::geometry::{Axis, Dim};
use crate::lower::Merge;

struct Walk<'a> {
    kernel: &'a Compiled<Rows>,
    dims: &'a [Dim],
    over_source: &'a [Axis],
    /// The strides of the means and of the sums, in cells.
    strides: [&'a [isize]; 2],
    sizes: [isize; 3],
}

/// `sizes` are the bytes of a cell that is read, of a mean and of a sum.
///
/// # Safety
/// The kernel is for those types, the factors suit it, the rows are contiguous, and the pointers are valid for the
/// strides of `merge`.
pub(super) unsafe fn halve(
    kernel: &Compiled<Rows>,
    merge: &Merge,
    sizes: [usize; 3],
    src: *const u8,
    means: *mut u8,
    sums: *mut u8,
) {
    let Merge { dims, reads, states: Some((_, sum_strides)), results: Some((mean_strides, over_source)) } = merge
    else {
        unreachable!("the halving loop always writes both")
    };
    let inner = dims.len() - 1;
    let line = &dims[inner].axis;
    let rows = Rows {
        src: [src; MAX_ROWS],
        rows: 1,
        cells: line.len,
        pairs: line.count < line.len,
        sums,
        repeat: Loop::ONCE,
        prefetch_offset: if reads.is_none() { prefetch_offset(dims, sizes[0]) } else { 0 },
        means,
        divisors: [0, line.count - 1].map(|window| over_source[inner].span(window).cells),
    };
    let walk = Walk {
        kernel,
        dims,
        over_source,
        strides: [mean_strides, sum_strides],
        sizes: sizes.map(|size| size as isize),
    };
    // SAFETY: `rows` is at the start of the box.
    unsafe { walk.visit(0, &rows) }
}

/// The bytes from a row of the source to one that will be read soon: whole windows of rows further on.
fn prefetch_offset(dims: &[Dim], size: usize) -> isize {
    let [.., rows, row] = dims else { return PREFETCH_DISTANCE as isize };
    (PREFETCH_DISTANCE.div_ceil(row.axis.len * size).next_multiple_of(rows.axis.extent()) * size) as isize * rows.stride
}

impl Walk<'_> {
    /// Makes the results of one window of each dim before `dim`.
    ///
    /// # Safety
    /// `outer` has the rows of those windows, and points at their first results.
    unsafe fn visit(&self, dim: usize, outer: &Rows) {
        if dim + 1 == self.dims.len() {
            // SAFETY: these are whole rows of the box.
            return unsafe { self.kernel.call(outer) };
        }
        let (axis, [src_size, mean_size, sum_size]) = (&self.dims[dim].axis, self.sizes);
        let (stride, factor, last) = (self.dims[dim].stride * src_size, axis.extent(), axis.count - 1);
        let next = Loop {
            dst2: self.strides[1][dim] * sum_size,
            ..Loop::new(1, stride * factor as isize, self.strides[0][dim] * mean_size)
        };
        // Only the last window can differ from the first, and along the innermost of these dims the kernel repeats.
        let (alike, len) = if dim + 2 == self.dims.len() { (last.min(1), last) } else { (last, 1) };
        for (window, len) in (0..alike).map(|window| (window, len)).chain([(last, 1)]) {
            let ([rows, cells], at) = ([axis, &self.over_source[dim]].map(|of| of.span(window).cells), window as isize);
            // A second row doubles the list. Entries past its end are never followed.
            let row = |index: usize| {
                let (own, earlier) = (index & (rows - 1), index >> (rows - 1));
                outer.src[earlier].wrapping_offset(at * next.src + own as isize * stride)
            };
            let inner = Rows {
                src: std::array::from_fn(row),
                rows: outer.rows * rows,
                sums: outer.sums.wrapping_offset(at * next.dst2),
                means: outer.means.wrapping_offset(at * next.dst),
                divisors: outer.divisors.map(|divisor| divisor * cells),
                repeat: Loop { len, ..next },
                ..*outer
            };
            // SAFETY: `inner` adds the rows of one window of this dim.
            unsafe { self.visit(dim + 1, &inner) };
        }
    }
}
