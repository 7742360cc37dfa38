//! A step of a cascade as calls of [`Halving`].

use super::stage::Step;
use crate::kernel::Loop;
use crate::kernel::halving::{Halving, MAX_ROWS, Rows};
use crate::simd::Compiled;

struct Walk<'a> {
    step: &'a Step,
    kernel: &'a Compiled<Rows>,
    /// The bytes of a cell that is read, of a result and of a sum.
    sizes: [isize; 3],
}

/// `size` is that of the source's cells.
///
/// # Safety
/// The step's factors suit [`Halving`], its rows are contiguous, and the pointers are valid for its strides.
pub(super) unsafe fn run(halving: &Halving, step: &Step, size: usize, from: *const u8, sums: *mut u8, means: *mut u8) {
    let sum_size = halving.sum_type.size();
    let (kernel, from_size) =
        if step.input.is_source { (&halving.of_cells, size) } else { (&halving.of_sums, sum_size) };
    let inner = step.windows.len() - 1;
    let (line, over_source) = (&step.windows[inner], &step.over_source[inner]);
    let rows = Rows {
        from: [from; MAX_ROWS],
        rows: 1,
        cells: line.len,
        pairs: line.count < line.len,
        sums,
        repeat: Loop::ONCE,
        ahead: if step.input.is_source { ahead(step, size) } else { 0 },
        means,
        divisors: [0, line.count - 1].map(|window| over_source.span(window).cells),
    };
    // SAFETY: passed on.
    unsafe { Walk { step, kernel, sizes: [from_size, size, sum_size].map(|size| size as isize) }.visit(0, &rows) }
}

/// The bytes from a row of the source to one that will be read soon: whole windows of rows further on.
fn ahead(step: &Step, size: usize) -> isize {
    const DISTANCE: usize = 4 << 10;
    let Some(dim) = step.windows.len().checked_sub(2) else { return DISTANCE as isize };
    let (rows, row) = (step.windows[dim].extent(), step.windows[dim + 1].len * size);
    (DISTANCE.div_ceil(row).next_multiple_of(rows) * size) as isize * step.input.strides[dim]
}

impl Walk<'_> {
    /// Makes the results under `outer`, which has the rows of one window of each dim before `dim`.
    unsafe fn visit(&self, dim: usize, outer: &Rows) {
        let (step, [from_size, mean_size, sum_size]) = (self.step, self.sizes);
        if dim + 1 == step.windows.len() {
            // SAFETY: these are rows of the step's block.
            return unsafe { self.kernel.call(outer) };
        }
        let axis = &step.windows[dim];
        let (stride, factor, last) = (step.input.strides[dim] * from_size, axis.extent(), axis.count - 1);
        let next = Loop {
            also: step.sums[dim] * sum_size,
            ..Loop::new(1, stride * factor as isize, step.results[dim] * mean_size)
        };
        // Only the last window can differ from the first, and along the innermost of these dims the kernel repeats.
        let (alike, len) = if dim + 2 == step.windows.len() { (last.min(1), last) } else { (last, 1) };
        for (window, len) in (0..alike).map(|window| (window, len)).chain([(last, 1)]) {
            let ([rows, cells], at) = ([axis, &step.over_source[dim]].map(|of| of.span(window).cells), window as isize);
            // A second row doubles the list. Entries past its end are never followed.
            let row = |index: usize| {
                let (own, earlier) = (index & (rows - 1), index >> (rows - 1));
                outer.from[earlier].wrapping_offset(at * next.from + own as isize * stride)
            };
            let inner = Rows {
                from: std::array::from_fn(row),
                rows: outer.rows * rows,
                sums: outer.sums.wrapping_offset(at * next.also),
                means: outer.means.wrapping_offset(at * next.to),
                divisors: outer.divisors.map(|divisor| divisor * cells),
                repeat: Loop { len, ..next },
                ..*outer
            };
            // SAFETY: passed on.
            unsafe { self.visit(dim + 1, &inner) };
        }
    }
}
