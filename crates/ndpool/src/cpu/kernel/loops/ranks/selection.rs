//! The quantiles or modes of windows that overlap little. Each is gathered on its own, and a quantile is selected in
//! linear time.

use super::planes::{KEY_CYCLES, RanksArgs, each_comb, select, sort};
use super::query::least_nan;
use super::sides::{Comb, each_line, each_window};
use crate::cpu::kernel::numbers::order::Bits;

/// # Safety
/// The conditions of [`RanksArgs`], with room for a window's keys.
pub(crate) unsafe fn select_each<K: Bits>(args: &RanksArgs) {
    let (src, room, query) = (args.src.cast::<K>(), args.room.cast::<K>(), args.query);
    // SAFETY: the caller vouches for the pointers.
    let (sides, outline, checkpoint) = unsafe { (&*args.sides, args.outline(), &mut *args.checkpoint) };
    // Copies the keys of some cells behind the `len` that are there, and returns how many are there now.
    let gather = move |len: usize, (first, cells, step): Comb| {
        // SAFETY: the windows name cells of the plane, and there is room for all of one.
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
        let (len, highest) = (keys.len(), keys.iter().copied().fold(K::LOWEST, K::max));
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
