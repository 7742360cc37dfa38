//! Builds a sorting network for one rank in several neighbouring windows, which share most of its work.
//!
//! The cells that all the windows have are sorted once, and those that can no longer be the result are dropped. Then each
//! half of the windows merges in the cells that it has in common, and so on down to single windows. Sorted sets are
//! reused wherever they come up again. The idea is from Adams, "Fast median filters using separable sorting networks" (2021).

use super::network::{MOST_MERGED, Merges, SLOT_BYTES, Slot};
use arrayvec::ArrayVec;
use std::collections::HashMap;
use std::ops::Range;

/// A cell of the windows, counted row-major, or one of the results of a merge, which come after all cells.
type Value = u32;

/// So many merges at a time are put in the order of their depth. More would need more slots.
const INTERLEAVED: usize = 512;

pub(crate) struct Network {
    /// The cell that goes into each of the first slots.
    pub inputs: Vec<usize>,
    /// The merges and the results are as in [`NetworkArgs`](super::network::NetworkArgs).
    pub merges: Vec<Merges>,
    pub results: Vec<[Slot; 2]>,
    pub slots: usize,
}

/// Windows that differ by a shift along the rows of a grid.
pub(crate) struct Windows<'a> {
    /// The cells of the first, row-major and in order.
    pub cells: &'a [Value],
    /// The cells in a row, and those from one window to the next.
    pub row: Value,
    pub shift: Value,
    /// How many of a window's cells come before its result.
    pub rank: usize,
    /// Whether each window's highest cell is wanted too.
    pub with_highest: bool,
    pub most_slots: usize,
}

impl Windows<'_> {
    /// The network for this many windows, unless it needs too many slots.
    pub fn network(&self, count: usize) -> Option<Network> {
        let cells = self.cells.last()? + (count as Value - 1) * self.shift + 1;
        let mut builder =
            Builder { windows: self, cells, merges: Vec::new(), sorted: HashMap::new(), results: Vec::new() };
        builder.select(0..count as Value, &Candidates::default());
        builder.finish()
    }

    /// The cells that some windows all have.
    fn common(&self, windows: &Range<Value>) -> Vec<Value> {
        let has = |window: Value, cell: Value| {
            cell.checked_sub(window * self.shift).is_some_and(|own| self.cells.binary_search(&own).is_ok())
        };
        let first = self.cells.iter().map(|cell| cell + windows.start * self.shift);
        first.filter(|&cell| windows.clone().skip(1).rev().all(|window| has(window, cell))).collect()
    }
}

/// What is known of the cells that some windows have in common.
#[derive(Default)]
struct Candidates {
    cells: Vec<Value>,
    /// In order, those that may still be a result, and how many were dropped below them.
    sorted: Vec<Value>,
    below: usize,
    highest: Option<Value>,
}

/// Sorts keys of which the even ones are in order, and the odd ones too.
struct Merge {
    keys: ArrayVec<Value, MOST_MERGED>,
    results: Range<Value>,
}

struct Builder<'a> {
    windows: &'a Windows<'a>,
    cells: Value,
    merges: Vec<Merge>,
    sorted: HashMap<Vec<Value>, Vec<Value>>,
    results: Vec<[Value; 2]>,
}

impl Builder<'_> {
    fn values(&self) -> Value {
        self.merges.last().map_or(self.cells, |merge| merge.results.end)
    }

    /// Merges two short sorted lists in registers. The first is as long as the second, or one longer.
    fn merge_at_once(&mut self, a: &[Value], b: &[Value]) -> Range<Value> {
        let len = a.len() + b.len();
        let results = self.values()..self.values() + len as Value;
        let keys = (0..len).map(|place| [a, b][place % 2][place / 2]).collect();
        self.merges.push(Merge { keys, results: results.clone() });
        results
    }

    /// Batcher's odd-even merge of two sorted lists.
    fn merge(&mut self, a: &[Value], b: &[Value]) -> Vec<Value> {
        let [a, b] = if a.len() < b.len() { [b, a] } else { [a, b] };
        match b {
            [] => a.into(),
            _ if a.len() - b.len() <= 1 && a.len() + b.len() <= MOST_MERGED => self.merge_at_once(a, b).collect(),
            _ => {
                let every_second =
                    |list: &[Value], first| list.iter().copied().skip(first).step_by(2).collect::<Vec<_>>();
                let [even, odd] = [0, 1].map(|first| self.merge(&every_second(a, first), &every_second(b, first)));
                let pairs = odd.len().min(even.len() - 1);
                let middle = (0..pairs).flat_map(|pair| self.merge_at_once(&[odd[pair]], &[even[pair + 1]]));
                even[..1]
                    .iter()
                    .copied()
                    .chain(middle)
                    .chain(odd[pairs..].iter().chain(&even[pairs + 1..]).copied())
                    .collect()
            }
        }
    }

    /// Sorts some cells. They are split between rows at round numbers, so that the same sets come up for other windows.
    fn sort(&mut self, cells: &[Value]) -> Vec<Value> {
        let &[first, .., last] = cells else { return cells.into() };
        if let Some(known) = self.sorted.get(cells) {
            return known.clone();
        }
        let row = self.windows.row;
        let last_row = last / self.windows.row;
        let middle = match ((first / row) ^ last_row).checked_ilog2() {
            Some(bit) => cells.partition_point(|cell| cell / row < last_row >> bit << bit),
            None => cells.len() / 2,
        };
        let [a, b] = [&cells[..middle], &cells[middle..]].map(|half| self.sort(half));
        let sorted = self.merge(&a, &b);
        self.sorted.insert(cells.into(), sorted.clone());
        sorted
    }

    /// Finds the results of some windows, given the candidates of a larger group.
    fn select(&mut self, windows: Range<Value>, known: &Candidates) {
        let Windows { cells: all, rank, with_highest, .. } = *self.windows;
        let cells = self.windows.common(&windows);
        let new: Vec<Value> = cells.iter().copied().filter(|cell| known.cells.binary_search(cell).is_err()).collect();
        let new = self.sort(&new);
        let highests = known.highest.into_iter().chain(new.last().copied()).filter(|_| with_highest);
        let highest = highests.reduce(|a, b| self.merge_at_once(&[a], &[b]).end - 1);

        // Each cell that is still to come can move the result down by one.
        let first = (rank - known.below).saturating_sub(all.len() - cells.len());
        let last = rank - known.below;
        let useful = |own: &[Value], other: &[Value]| first.saturating_sub(other.len())..own.len().min(last + 1);
        let a = useful(&known.sorted, &new);
        let b = useful(&new, &known.sorted);
        let dropped = a.start + b.start;
        let merged = self.merge(&known.sorted[a], &new[b]);
        let sorted = merged[first - dropped..merged.len().min(last + 1 - dropped)].to_vec();
        if windows.len() == 1 {
            return self.results.push([sorted[0], highest.unwrap_or(sorted[0])]);
        }
        let known = Candidates { cells, sorted, below: known.below + first, highest };
        let middle = windows.start.midpoint(windows.end);
        self.select(windows.start..middle, &known);
        self.select(middle..windows.end, &known);
    }

    /// The merges, in an order in which few have to wait for the one just before.
    fn order(&self) -> Vec<&Merge> {
        let mut depths = vec![0; self.cells as usize];
        for Merge { keys, .. } in &self.merges {
            let depth = keys.iter().map(|&key| depths[key as usize] + 1).fold(0, u32::max);
            depths.extend(keys.iter().map(|_| depth));
        }
        let mut merges: Vec<&Merge> = self.merges.iter().collect();
        for some in merges.chunks_mut(INTERLEAVED) {
            some.sort_by_key(|merge| (depths[merge.results.start as usize], merge.keys.len()));
        }
        merges
    }

    /// Drops the merges that no result depends on, and gives each value a slot for as long as it is needed.
    fn finish(self) -> Option<Network> {
        let mut last_reader = vec![None; self.values() as usize];
        self.results.iter().flatten().for_each(|&value| last_reader[value as usize] = Some(usize::MAX));
        let mut needed = Vec::new();
        for (number, merge) in self.order().into_iter().enumerate().rev() {
            if merge.results.clone().any(|value| last_reader[value as usize].is_some()) {
                merge.keys.iter().for_each(|&value| _ = last_reader[value as usize].get_or_insert(number));
                needed.push((number, merge));
            }
        }
        let inputs: Vec<usize> = (0..self.cells as usize).filter(|&cell| last_reader[cell].is_some()).collect();
        let mut unused = (0..).step_by(SLOT_BYTES);
        let mut slot_of: Vec<Slot> = vec![0; last_reader.len()];
        inputs.iter().zip(&mut unused).for_each(|(&cell, slot)| slot_of[cell] = slot);
        let (mut free, mut merges) = (Vec::new(), Vec::<Merges>::new());
        for (number, merge) in needed.into_iter().rev() {
            let keys = merge.keys.iter().map(|&value| value as usize);
            let results = merge.results.clone().map(|value| value as usize);
            free.extend(keys.clone().filter(|&value| last_reader[value] == Some(number)).map(|value| slot_of[value]));
            for value in results.clone() {
                slot_of[value] = free.pop().or_else(|| unused.next())?;
            }
            free.extend(results.clone().filter(|&value| last_reader[value].is_none()).map(|value| slot_of[value]));
            let slots = keys.chain(results).map(|value| slot_of[value]);
            match merges.last_mut() {
                Some(alike) if alike.keys == merge.keys.len() => alike.slots.extend(slots),
                _ => merges.push(Merges { keys: merge.keys.len(), slots: slots.collect() }),
            }
        }
        let slots = unused.next()? as usize / SLOT_BYTES;
        let results = self.results.iter().map(|values| values.map(|value| slot_of[value as usize])).collect();
        (slots <= self.windows.most_slots).then_some(Network { inputs, merges, results, slots })
    }
}
