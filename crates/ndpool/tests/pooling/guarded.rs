//! Runs plans on slices that start or end at a page which faults, so that no load or store outside them goes unseen.
//! A sanitizer cannot do that for masked ones.

use crate::cases::{Case, Number, pick, signed};
use crate::filters::filters;
use crate::forward::{cases, shapes};
use fastrand::Rng;
use ndpool::{Args, BackwardArgs, Layout, Picks, Pool, Reduction, Scratch, SimdLevel, Window, bf16};
use std::ops::{Deref, DerefMut};

/// A multiple of every page size in use.
const PAGE: usize = 64 << 10;

struct Guarded<T> {
    mapping: *mut libc::c_void,
    bytes: usize,
    cells: *mut [T],
}

impl<T: Copy> Guarded<T> {
    fn new(cells: &[T], at_end: bool) -> Self {
        let open = size_of_val(cells).next_multiple_of(PAGE);
        // SAFETY: the mapping is new, and the cells are copied into the part of it that is open.
        unsafe {
            let (bytes, flags) = (open + 2 * PAGE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            let mapping = libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_NONE, flags, -1, 0);
            assert_ne!(mapping, libc::MAP_FAILED);
            assert_eq!(libc::mprotect(mapping.add(PAGE), open, libc::PROT_READ | libc::PROT_WRITE), 0);
            let start = mapping.add(PAGE + if at_end { open - size_of_val(cells) } else { 0 }).cast::<T>();
            start.copy_from_nonoverlapping(cells.as_ptr(), cells.len());
            Self { mapping, bytes, cells: std::ptr::slice_from_raw_parts_mut(start, cells.len()) }
        }
    }
}

impl<T> Deref for Guarded<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the cells are in the mapping, which this owns.
        unsafe { &*self.cells }
    }
}

impl<T> DerefMut for Guarded<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the cells are in the mapping, which this owns.
        unsafe { &mut *self.cells }
    }
}

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the mapping any more.
        unsafe { libc::munmap(self.mapping, self.bytes) };
    }
}

fn fractional(case: &Case, rng: &mut Rng) -> Pool {
    let sizes = |&axis: &usize| (rng.usize(1..=case.shape[axis].min(3)), rng.usize(1..=case.shape[axis]));
    let (kernel, counts): (Vec<_>, Vec<_>) = case.axes().iter().map(sizes).unzip();
    Pool::max(Window::fractional(kernel, counts)).axes(signed(&case.axes()))
}

fn check<T: Number>(case: &Case, rng: &mut Rng) {
    use Reduction::*;
    let float = T::EPSILON > 0.0;
    let reduction =
        pick(rng, &[Max, Max, Min, Mean, Mean, Median, if float { Lp } else { Mode }, if float { Std } else { Max }]);
    let (cells, masked) = (case.cells::<T>(rng)[..case.size()].to_vec(), rng.u8(..4) == 0);
    let kept: Vec<bool> = cells.iter().map(|_| rng.bool()).collect();
    let with_indices = matches!(reduction, Max | Min) && rng.bool();
    let is_fractional = reduction == Max && !masked && rng.bool();
    let pool = if is_fractional { fractional(case, rng) } else { case.pool(reduction).empty(0) };
    for level in SimdLevel::supported() {
        let plan = pool.clone().simd_level(level).plan::<T>(&Layout::row_major(&case.shape)).unwrap();
        let (len, scratch) = (plan.output_layout().len(), &mut Scratch::new());
        let [at_start, at_end] = [false, true].map(|at_end| {
            let (x, mask, mut dx) =
                (Guarded::new(&cells, at_end), Guarded::new(&kept, at_end), Guarded::new(&cells, at_end));
            let (mut y, mut indices) =
                (Guarded::new(&vec![T::of(0.0); len], at_end), Guarded::new(&vec![0; len], at_end));
            let (args, mut picks) = (Args::new(&x, &mut y), Picks::new());
            let args = if is_fractional { args.seed(1) } else { args };
            let args = if masked { args.mask(&mask, &case.shape) } else { args };
            plan.run(if with_indices { args.indices(&mut indices) } else { args.saving(&mut picks) }, scratch).unwrap();
            if float {
                let args = BackwardArgs::new(&y, &mut dx).input(&x);
                let args = if masked { args.mask(&mask, &case.shape) } else { args };
                plan.backward(if with_indices { args.indices(&indices) } else { args.saved(&picks) }, scratch).unwrap();
            }
            y.iter().chain(&*dx).map(|cell| cell.real().to_bits()).collect::<Vec<_>>()
        });
        assert!(at_start == at_end, "{reduction} at {level} depends on alignment: {case:?}");
    }
}

#[test]
fn no_kernel_touches_a_byte_outside_its_slices() {
    let checks = [check::<f32>, check::<f64>, check::<bf16>, check::<u8>, check::<i64>];
    cases(51, 800).chain(filters(52, 300)).for_each(|(case, mut rng)| pick(&mut rng, &checks)(&case, &mut rng));
    let rng = &mut Rng::with_seed(0);
    shapes().iter().for_each(|(_, case)| checks.iter().cycle().take(15).for_each(|check| check(case, rng)));
}

/// A vector of planes is loaded under a mask, which must leave out those past the last.
#[test]
fn fractional_windows_stop_at_the_last_plane() {
    for shape in [&[9, 3][..], &[9, 19], &[9, 8, 3], &[9, 8, 19], &[5, 6, 7, 19]] {
        let axes = shape.len() - 1;
        let pool = Pool::max(Window::fractional(vec![2; axes], vec![4; axes])).axes(0..axes as isize);
        let plan = pool.plan::<f32>(&Layout::row_major(shape)).unwrap();
        let x = Guarded::new(&vec![1.0; shape.iter().product()], true);
        let mut y = Guarded::new(&vec![0.0; plan.output_layout().len()], true);
        plan.run(Args::new(&x, &mut y).seed(1), &mut Scratch::new()).unwrap();
        assert!(y.iter().all(|&cell| cell == 1.0), "{shape:?}");
    }
}
