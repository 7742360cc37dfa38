//! Makes one level of one box of a pyramid with the [halving](super::halving_kernel) loop.

use super::halving_kernel::{MAX_ROWS, Rows, Sizes};
use crate::cpu::bounds::{Reach, addresses, grant, revoke_all};
use crate::cpu::simd::Compiled;
use crate::cpu::tile::cursor::Loop;
use crate::cpu::tuning::{Choice, PREFETCH_DISTANCE, Tuning};
use crate::geometry::{Axis, Dim, product};
use crate::lower::Merge;

/// A pyramid of means by factors of 1 and 2, with small integers summed as integers.
pub(crate) const HALVING: Choice = Choice("Halving");
/// Shorter rows are better transposed.
const SHORTEST_ROW: usize = 48;

/// Whether the halving loop can make these levels, and is the faster way to.
pub(crate) fn halves(tuning: &Tuning, dims: &[Dim], kernels: &[Vec<usize>]) -> bool {
    let inner = dims.len() - 1;
    let fits = |pair: &[Vec<usize>]| {
        let factor = |dim: usize| pair[1][dim].div_ceil(pair[0][dim]);
        (0..=inner).all(|dim| factor(dim) <= 2) && product((0..inner).map(factor)) <= MAX_ROWS
    };
    let pays = dims[inner].axis.len >= SHORTEST_ROW;
    dims[inner].stride == 1 && kernels.windows(2).all(fits) && tuning.takes(HALVING, pays)
}

struct Halver<'a> {
    kernel: &'a Compiled<Rows>,
    dims: &'a [Dim],
    over_source: &'a [Axis],
    /// The strides of the means and of the sums, in cells.
    strides: [&'a [isize]; 2],
}

/// Panics if the box does not fit in the memory of its means and its sums.
///
/// # Safety
/// The kernel is for those types, the factors suit it, the rows are contiguous, and `src` is valid for the
/// dims of `merge`.
pub(crate) unsafe fn halve(
    kernel: &Compiled<Rows>,
    merge: &Merge,
    sizes: Sizes,
    src: *const u8,
    means: *mut [u8],
    sums: *mut [u8],
) {
    let Merge { dims, reads, states: Some((_, sum_strides)), results: Some((mean_strides, over_source)) } = merge
    else {
        unreachable!("the halving loop always writes both")
    };
    assert_fits(dims, mean_strides, sizes.mean, means);
    assert_fits(dims, sum_strides, sizes.sum, sums);
    revoke_all();
    [means, sums].into_iter().for_each(|memory| grant(addresses(memory)));
    let cells = dims.iter().fold(Reach::of(src), |reach, dim| reach.along(dim.axis.len, dim.stride * sizes.read));
    grant(cells.memory(sizes.read as usize));

    let inner = dims.len() - 1;
    let line = &dims[inner].axis;
    let rows = Rows {
        src: [src; MAX_ROWS],
        rows: 1,
        cells: line.len,
        pairs: line.count < line.len,
        sums: sums.cast(),
        sizes,
        repeat: Loop::ONCE,
        prefetch_offset: if reads.is_none() { prefetch_offset(dims, sizes.read as usize) } else { 0 },
        means: means.cast(),
        divisors: [0, line.count - 1].map(|window| over_source[inner].span(window).cells),
    };
    let halver = Halver { kernel, dims, over_source, strides: [mean_strides, sum_strides] };
    // SAFETY: `rows` is at the start of the box.
    unsafe { halver.visit(0, &rows) }
}

/// The bytes from a row of the source to one that will be read soon: whole windows of rows further on.
fn prefetch_offset(dims: &[Dim], size: usize) -> isize {
    let [.., rows, row] = dims else { return PREFETCH_DISTANCE as isize };
    (PREFETCH_DISTANCE.div_ceil(row.axis.len * size).next_multiple_of(rows.axis.extent()) * size) as isize * rows.stride
}

impl Halver<'_> {
    /// Makes the results of one window of each dim before `dim`.
    ///
    /// # Safety
    /// `outer` has the rows of those windows, and points at their first results.
    unsafe fn visit(&self, dim: usize, outer: &Rows) {
        if dim + 1 == self.dims.len() {
            // SAFETY: these are whole rows of the box.
            return unsafe { self.kernel.call(outer) };
        }
        let axis = &self.dims[dim].axis;
        let Sizes { read: src_size, mean: mean_size, sum: sum_size } = outer.sizes;
        let stride = self.dims[dim].stride * src_size;
        let factor = axis.extent();
        let last = axis.count - 1;
        let next = Loop {
            dst2: self.strides[1][dim] * sum_size,
            ..Loop::new(1, stride * factor as isize, self.strides[0][dim] * mean_size)
        };
        // Only the last window can differ from the first, and along the innermost of these dims the kernel repeats.
        let (alike, len) = if dim + 2 == self.dims.len() { (last.min(1), last) } else { (last, 1) };
        for (window, len) in (0..alike).map(|window| (window, len)).chain([(last, 1)]) {
            let [rows, cells] = [axis, &self.over_source[dim]].map(|of| of.span(window).cells);
            let at = window as isize;
            // A second row doubles the list. Entries past its end are never followed.
            let row = |index: usize| {
                let own = index & (rows - 1);
                let earlier = index >> (rows - 1);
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

/// Panics unless some memory has a value of `size` bytes for each window of a box.
fn assert_fits(dims: &[Dim], strides: &[isize], size: isize, memory: *const [u8]) {
    let along = |reach: Reach, (dim, stride): (&Dim, &isize)| reach.along(dim.axis.count, stride * size);
    dims.iter().zip(strides).fold(Reach::of(memory.cast()), along).assert_inside(&addresses(memory), "a halved level");
}

#[test]
fn a_planted_overrun_is_found() {
    let dims = [3, 4].map(|count| Dim::new(Axis::blocks(count, 2), 0));
    let fits = |strides: [isize; 2]| std::panic::catch_unwind(|| assert_fits(&dims, &strides, 2, &[0; 24])).is_ok();
    assert!(fits([4, 1]) && !fits([5, 1]));
}
