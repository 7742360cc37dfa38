//! Builds a sorting network for one rank in several neighbouring windows, which share most of its work.
//!
//! The cells that all the windows have are sorted once, and those that can no longer be the result are dropped. Then each
//! half of the windows merges in the cells that it has in common, and so on down to single windows. Sorted sets are
//! reused wherever they come up again. The idea is from Adams, "Fast median filters using separable sorting networks" (2021).

use super::network::{SLOT_BYTES, Slot};
use std::collections::HashMap;
use std::ops::Range;

/// A cell of the windows, counted row-major, or one of the two results of an exchange, which come after all cells.
type Value = u32;

/// So many exchanges at a time are put in the order of their depth. More would need more slots.
const INTERLEAVED: usize = 2048;

pub(crate) struct Network {
    /// The cell that goes into each of the first slots.
    pub inputs: Vec<usize>,
    /// The exchanges and the results are as in [`NetworkArgs`](super::network::NetworkArgs).
    pub exchanges: Vec<[Slot; 4]>,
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
            Builder { windows: self, cells, exchanges: Vec::new(), sorted: HashMap::new(), results: Vec::new() };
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

struct Builder<'a> {
    windows: &'a Windows<'a>,
    cells: Value,
    exchanges: Vec<[Value; 2]>,
    sorted: HashMap<Vec<Value>, Vec<Value>>,
    results: Vec<[Value; 2]>,
}

impl Builder<'_> {
    /// The lower and the higher of two values.
    fn exchange(&mut self, a: Value, b: Value) -> [Value; 2] {
        let lower = self.cells + 2 * self.exchanges.len() as Value;
        self.exchanges.push([a, b]);
        [lower, lower + 1]
    }

    /// Batcher's odd-even merge of two sorted lists.
    fn merge(&mut self, a: &[Value], b: &[Value]) -> Vec<Value> {
        match (a, b) {
            ([], only) | (only, []) => only.into(),
            (&[a], &[b]) => self.exchange(a, b).into(),
            _ => {
                let every_second =
                    |list: &[Value], first| list.iter().copied().skip(first).step_by(2).collect::<Vec<_>>();
                let [even, odd] = [0, 1].map(|first| self.merge(&every_second(a, first), &every_second(b, first)));
                let pairs = odd.len().min(even.len() - 1);
                let middle = (0..pairs).flat_map(|pair| self.exchange(odd[pair], even[pair + 1]));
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
        let highest = highests.reduce(|a, b| self.exchange(a, b)[1]);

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

    /// The numbers of the exchanges, in an order in which few have to wait for the one just before.
    fn order(&self) -> Vec<usize> {
        let cells = self.cells as usize;
        let mut depths = vec![0; cells];
        for &[a, b] in &self.exchanges {
            depths.extend([1 + u32::max(depths[a as usize], depths[b as usize]); 2]);
        }
        let mut numbers: Vec<usize> = (0..self.exchanges.len()).collect();
        numbers.chunks_mut(INTERLEAVED).for_each(|own| own.sort_by_key(|number| depths[cells + 2 * number]));
        numbers
    }

    /// Drops the exchanges that no result depends on, and gives each value a slot for as long as it is needed.
    fn finish(self) -> Option<Network> {
        let cells = self.cells as usize;
        let mut last_reader = vec![None; cells + 2 * self.exchanges.len()];
        self.results.iter().flatten().for_each(|&value| last_reader[value as usize] = Some(usize::MAX));
        let mut needed = Vec::new();
        for number in self.order().into_iter().rev() {
            let operands = self.exchanges[number];
            if last_reader[cells + 2 * number..][..2] != [None; 2] {
                operands.iter().for_each(|&value| _ = last_reader[value as usize].get_or_insert(number));
                needed.push(number);
            }
        }
        let inputs: Vec<usize> = (0..cells).filter(|&cell| last_reader[cell].is_some()).collect();
        let mut slot_of = vec![0; last_reader.len()];
        let mut free = Vec::new();
        let mut slots = inputs.len();
        inputs.iter().enumerate().for_each(|(slot, &cell)| slot_of[cell] = slot);
        let mut exchanges = Vec::with_capacity(needed.len());
        for number in needed.into_iter().rev() {
            let [a, b] = self.exchanges[number].map(|value| value as usize);
            let results = [0, 1].map(|higher| cells + 2 * number + higher);
            free.extend(
                [a, b].into_iter().filter(|&value| last_reader[value] == Some(number)).map(|value| slot_of[value]),
            );
            for value in results {
                slot_of[value] = free.pop().unwrap_or(slots);
                slots = slots.max(slot_of[value] + 1);
            }
            free.extend(results.into_iter().filter(|&value| last_reader[value].is_none()).map(|value| slot_of[value]));
            exchanges.push([a, b, results[0], results[1]]);
        }
        if slots > self.windows.most_slots {
            return None;
        }
        let name = |value: usize| (slot_of[value] * SLOT_BYTES) as Slot;
        let results = self.results.iter().map(|values| values.map(|value| name(value as usize))).collect();
        Some(Network {
            inputs,
            exchanges: exchanges.into_iter().map(|values| values.map(name)).collect(),
            results,
            slots,
        })
    }
}
