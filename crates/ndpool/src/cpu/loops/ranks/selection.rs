//! The quantiles or modes of windows that overlap little. Each is gathered on its own, and a quantile is selected in
//! linear time.

use super::planes::{
    KEY_CYCLES, PlaneLoop, RanksArgs, Tiles, all_taps, each_comb, has_bytes, pooled_dims, select, sort,
};
use super::sides::{Comb, each_line, each_window};
use super::sliding::has_histogram;
use crate::cpu::numbers::order::Bits;
use crate::cpu::reducers::query::{RankQuery, least_nan};
use crate::cpu::simd::Compiled;
use crate::cpu::tuning::Choice;
use crate::geometry::{Axis, product, window_shape};
use crate::ir::Pass;

/// A rank among the cells of one window at a time, by selection or sorting.
pub(crate) const SELECTION: Choice = Choice("Selection");
/// For each tap of a quantile, and of a mode, which sorts them.
const SELECTED_TAP: f32 = 8.0;
const SORTED_TAP: f32 = 43.0;
/// For a window, by the root of its taps. Branches that cannot be predicted cost a small window more than its taps do.
const BRANCHES: f32 = 110.0;
/// The keys of masked bytes take two bytes each, and a copy of a larger window would outgrow the input.
const MOST_MASKED_BYTES: usize = 1 << 20;

pub(crate) fn selection<K: Bits>(pass: &Pass, query: RankQuery) -> Option<PlaneLoop> {
    let window = product(pass.axes.iter().map(Axis::max_cells));
    let is_too_large = has_bytes(pass) && query.masked && window > MOST_MASKED_BYTES && has_histogram(pass);
    let taps = all_taps(pass);
    let windows = product(window_shape(&pass.axes)) as f32;
    let each_tap = if query.mode { SORTED_TAP } else { SELECTED_TAP };
    (!is_too_large).then(|| PlaneLoop {
        choice: SELECTION,
        cycles: each_tap * taps + BRANCHES * (taps * windows).sqrt(),
        kernel: Compiled::scalar(select_each::<K>),
        dims: pooled_dims(&pass.axes),
        tiles: Tiles::Holding(size_of::<K>().min(size_of::<u32>())),
        shape: None,
        room: Box::new(move |_| window.saturating_mul(size_of::<K>())),
    })
}

/// # Safety
/// The conditions of [`RanksArgs`].
unsafe fn select_each<K: Bits>(args: &RanksArgs) {
    let src = args.src.cast::<K>();
    let room = args.room.cast::<K>();
    let query = args.query;
    // SAFETY: the caller vouches for the pointers.
    let (sides, outline, checkpoint) = unsafe { (&*args.sides, args.outline(), &mut *args.checkpoint) };
    // Copies the keys of some cells behind the `len` that are there, and returns how many are there now.
    let gather = move |len: usize, (first, cells, step): Comb| {
        assert!((len + cells) * size_of::<K>() <= args.room.len(), "a window would overrun its room");
        // SAFETY: the windows name cells of the plane, and the room has just been checked.
        (0..cells).for_each(|cell| unsafe { room.add(len + cell).write(*src.offset(first + cell as isize * step)) });
        len + cells
    };
    // SAFETY: `len` keys have been written, and that is the result of their window.
    let answer = |len: usize, result: isize| unsafe {
        let mut keys = std::slice::from_raw_parts_mut(room, len);
        if query.masked {
            let mut kept = 0;
            for place in 0..len {
                let key = keys[place];
                (keys[kept], kept) = (key, kept + usize::from(key != K::LOWEST));
            }
            keys = &mut keys[..kept];
        }
        let len = keys.len();
        let highest = keys.iter().copied().fold(K::LOWEST, K::max);
        let wanted = if len == 0 || (query.nans && highest >= least_nan()) {
            [highest; 2]
        } else if query.mode {
            sort(keys, |&key| key);
            [keys.chunk_by(K::eq).rev().max_by_key(|run| run.len()).map_or(highest, |run| run[0]); 2]
        } else {
            let [rank, above] = query.ranks(len);
            let key = select(keys, rank);
            [key, if above > rank { keys[above..].iter().copied().fold(highest, K::min) } else { key }]
        };
        args.store(result, wanted);
    };
    let Some((outline, lists)) = outline else {
        return each_window(sides, &mut |combs, result| {
            let mut len = 0;
            each_comb(combs, 0, checkpoint, &mut |comb| len = gather(len, comb));
            answer(len, result);
        });
    };
    let last = &sides[sides.len() - 1];
    each_line(sides, outline, lists, &mut |[all, ..], line| {
        for (index, window) in last.windows.clone().enumerate() {
            let mut len = 0;
            checkpoint.pass(all.len() * KEY_CYCLES);
            all.each(last, window, |cell| len = gather(len, (cell, 1, 0)));
            answer(len, line + index as isize * last.dst);
        }
    });
}
