//! The kernel of a scan for a [`RecordState`].

use super::kernel::{Ends, ScanArgs};
use super::van_herk::{Totals, group_len, walk_group};
use crate::cpu::numbers::lanes::Lanes;
use crate::cpu::numbers::real::Real;
use crate::cpu::numbers::record::Record;
use crate::cpu::reducers::records::{Levels, RecordTotal, States, WIDTH, merged, strips};
use crate::cpu::simd::{Kernel, Vector};
use crate::cpu::tile::cursor::Cursor;
use crate::cpu::tile::formula::{load_record, store_record};
use crate::op::{MAX_FIELDS, RecordState};
use std::hint::black_box;
use std::marker::PhantomData;
use std::ops::Range;

/// Van Herk's kernel for records. Its arguments have no row mask, and their room has [`States`] for each window.
pub(crate) struct FormulaScan<S, R>(PhantomData<(S, R)>);

impl<S: RecordState, R: Real> Kernel for FormulaScan<S, R> {
    type Lane = R;
    type Args = ScanArgs;

    #[inline(always)]
    unsafe fn run<V: Vector<Lane = R>>(args: &ScanArgs) {
        // SAFETY: the arguments' list outlives the call, and the processor has `V`.
        let (all, mut levels) = unsafe { (&*args.windows, Levels::<V>::new()) };
        for plane in 0..args.planes.len {
            let mut at = args.at.advanced(&args.planes, plane);
            let mut windows = all;
            while !windows.is_empty() {
                let group;
                (group, windows) = windows.split_at(group_len(windows));
                assert!(group.len() * size_of::<States<V>>() <= args.room.len(), "a group outgrew its room");
                for strip in strips::<V>(args.len) {
                    // SAFETY: the strip lies inside `len`, and the room has just been checked.
                    unsafe { reduce_group::<S, R, V>(args, at, group, strip, &mut levels) };
                }
                at.dst = at.dst.wrapping_offset(args.result_stride.wrapping_mul(group.len() as isize));
            }
        }
    }
}

/// Reduces one strip of a group of windows.
///
/// # Safety
/// The conditions of [`FormulaScan`], for the plane at `at.src` and the group whose results start at `at.dst`.
#[cfg_attr(not(unoptimized), inline(always))]
unsafe fn reduce_group<S: RecordState, R: Real, V: Vector<Lane = R>>(
    args: &ScanArgs,
    at: Cursor,
    group: &[Range<usize>],
    strip: [usize; WIDTH],
    levels: &mut Levels<V>,
) {
    let ScanArgs { cell_stride, result_stride, lane_stride, ends, .. } = *args;
    let room = args.room.cast::<States<V>>();
    let size = size_of::<R>() * if ends.finishes { 1 } else { MAX_FIELDS };
    let firsts = [
        at.src.wrapping_offset(strip[0] as isize * lane_stride),
        at.src.wrapping_offset(strip[1] as isize * lane_stride),
    ];
    // SAFETY: the strip is valid at the group's cells and results, and the walk sets the room of each window.
    unsafe {
        let total = RecordTotal::new();
        let mut totals = InRoom::<S, V> { firsts, cell_stride, lane_stride, ends, room, total, levels };
        walk_group(group, &mut totals, &mut *args.prefetcher);
        // In a loop of its own, many of a result's slow divisions and roots are under way at once.
        for place in 0..group.len() {
            for vector in 0..WIDTH {
                let total = (*room.add(place))[vector];
                let dst = at.dst.offset(place as isize * result_stride).add(strip[vector] * size);
                if ends.finishes {
                    S::result(total, ends.parameters).0.store(dst)
                } else {
                    store_record(total, true, dst)
                }
            }
        }
    }
}

/// The totals of a strip, which wait in the room, since there they need not be transposed.
struct InRoom<'a, S, V> {
    /// Where each of its vectors has its cell 0.
    firsts: [*const u8; WIDTH],
    cell_stride: isize,
    lane_stride: isize,
    ends: Ends,
    room: *mut States<V>,
    total: RecordTotal<S, V>,
    levels: &'a mut Levels<V>,
}

impl<S: RecordState, R: Real, V: Vector<Lane = R>> InRoom<'_, S, V> {
    /// # Safety
    /// The strip is valid at this cell.
    #[inline(always)]
    unsafe fn state(&self, cell: usize, vector: usize) -> Record<V> {
        // SAFETY: the vector has a record for each lane, or a float if the scan reads cells.
        unsafe {
            let src = self.firsts[vector].offset(cell as isize * self.cell_stride);
            if !self.ends.reads_cells {
                return load_record::<V>(src, Some(self.lane_stride));
            }
            let cell = V::load(src);
            let mut state = S::of_cell(Lanes(cell));
            if self.ends.skips_nan {
                for field in 0..MAX_FIELDS {
                    state[field].0 = V::splat(R::ZERO).select(cell.is_nan(), state[field].0);
                }
            }
            state
        }
    }
}

impl<S: RecordState, R: Real, V: Vector<Lane = R>> Totals for InRoom<'_, S, V> {
    const TICKS: usize = MAX_FIELDS * WIDTH;

    #[inline(always)]
    unsafe fn restart(&mut self) {
        // SAFETY: there is a vector already.
        self.total = unsafe { RecordTotal::new() };
    }

    #[inline(always)]
    unsafe fn take(&mut self, cells: Range<usize>) {
        for cell in cells {
            // Left to itself, the compiler sets up a pointer for each row of a load, and does so anew for each window.
            let cell = black_box(cell);
            // SAFETY: the strip is valid at each cell of its group.
            let states = unsafe { [self.state(cell, 0), self.state(cell, 1)] };
            self.total.push(self.levels, states);
        }
    }

    #[inline(always)]
    unsafe fn set(&mut self, window: usize) {
        // SAFETY: the room has states for each window of the group.
        unsafe { self.room.add(window).write(self.total.value(self.levels)) }
    }

    #[inline(always)]
    unsafe fn merge_into(&mut self, window: usize) {
        if !self.total.is_empty() {
            // SAFETY: the room has states for each window of the group, and these have been set.
            unsafe { *self.room.add(window) = merged::<S, R, V>(*self.room.add(window), self.total.value(self.levels)) }
        }
    }
}
