//! Blocks: one thread computes a small box of neighbouring outputs, and loads each cell that they share once.

use super::taps::{Dim, Taps, Windows};
use super::tuning::{BLOCK_LOADS, BLOCK_SIDE, BLOCK_WORDS, BLOCKED_DIMS, COALESCED, Cost};
use ndpool::raw::ir::{Sliding, product};

/// A block along one dim.
#[derive(Clone)]
pub(super) struct Side {
    /// The cells from one block's origin to the next's.
    pub advance: usize,
    /// The taps of each output, counted from that origin.
    pub taps: Vec<Vec<i64>>,
    /// The cells in a vector, if vectors lie along this dim and it is pooled. Otherwise 1.
    pub packed: usize,
}

pub(super) struct Block {
    pub sides: Vec<Side>,
    /// The cells in a vector.
    pub width: usize,
    /// About how many instructions it takes for each output.
    pub cost: f64,
}

impl Side {
    /// So many outputs, if every block of them has the same taps, and those are near enough to count in an `i32`.
    fn new(along: &Dim, outputs: usize, packed: usize) -> Option<Self> {
        let each = |taps: &dyn Fn(i64) -> Vec<i64>| (0..outputs as i64).map(taps).collect::<Vec<_>>();
        let (advance, taps) = match along.rule {
            Taps::Same => return Some(Self { advance: outputs, taps: each(&|own| vec![own]), packed }),
            _ if along.taps() > BLOCK_LOADS => return None,
            Taps::Sliding(Sliding { kernel, stride, dilation, before, .. }) => {
                let tap = |own: i64, tap: usize| own * stride as i64 + (tap * dilation) as i64 - before;
                (outputs * stride, each(&|own| (0..kernel).map(|number| tap(own, number)).collect()))
            }
            Taps::Holding(Sliding { kernel, stride, before, .. }) if outputs.is_multiple_of(stride) => {
                let last = |cell: i64| (cell + before).div_euclid(stride as i64);
                (outputs / stride, each(&|own| (last(own - kernel as i64) + 1..=last(own)).collect()))
            }
            _ => return None,
        };
        let near = |cells: usize| cells < 1 << 29;
        let fits =
            near(along.from) && near(advance) && taps.iter().flatten().all(|tap| near(tap.unsigned_abs() as usize));
        (fits && advance.is_multiple_of(packed)).then_some(Self { advance, taps, packed })
    }

    /// Where the vector that holds a tap starts.
    pub fn load_of(&self, tap: i64) -> i64 {
        tap - tap.rem_euclid(self.packed as i64)
    }

    /// How many distinct values a function has on its taps.
    fn distinct(&self, of: impl Fn(i64) -> i64) -> usize {
        self.taps.iter().flatten().map(|&tap| of(tap)).collect::<std::collections::BTreeSet<_>>().len()
    }
}

/// A side that a block may have, with what it costs.
struct Candidate {
    side: Side,
    loads: usize,
    cells: usize,
    /// The outputs of all blocks, with those that overhang, over those that are wanted.
    overhang: f64,
}

impl Block {
    /// The cheapest block, if these windows have any. Vectors may have `width` cells, and an accumulator has `words`.
    pub fn best(windows: &Windows, width: usize, words: usize) -> Option<Self> {
        Self::of_width(windows, width, words).or_else(|| Self::of_width(windows, 1, words))
    }

    fn of_width(windows: &Windows, width: usize, words: usize) -> Option<Self> {
        let rank = windows.dims.len();
        let candidates: Vec<Vec<Candidate>> = (0..rank).map(|dim| candidates(windows, dim, width)).collect();
        let lanes = if windows.keeps_last_dim() { width } else { 1 };
        let chosen = |mut number: usize| {
            candidates.iter().map(move |own| {
                let place = number % own.len();
                number /= own.len();
                &own[place]
            })
        };
        let cost = |number: usize| {
            let all = |of: fn(&Candidate) -> usize| product(chosen(number).map(of));
            let (outputs, loads, cells) = (all(|own| own.side.taps.len()), all(|own| own.loads), all(|own| own.cells));
            let (outputs, edges) = (outputs * lanes, chosen(number).map(|own| own.loads).sum::<usize>());
            let instructions = Cost::THREAD + (loads + edges) * Cost::LOAD + cells * lanes * words * Cost::WORD;
            let overhang: f64 = chosen(number).map(|own| own.overhang).product();
            (loads <= BLOCK_LOADS && outputs * words <= BLOCK_WORDS)
                .then(|| (number, instructions as f64 * overhang / outputs as f64))
        };
        let (number, cost) =
            (0..product(candidates.iter().map(Vec::len))).filter_map(cost).min_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(Self { sides: chosen(number).map(|own| own.side.clone()).collect(), width, cost })
    }
}

fn candidates(windows: &Windows, dim: usize, width: usize) -> Vec<Candidate> {
    let (along, inner) = (&windows.dims[dim], &windows.dims[dim + 1..]);
    let is_same = matches!(along.rule, Taps::Same);
    let packed = if inner.is_empty() && !is_same { width } else { 1 };
    // Neighbouring threads must read neighbouring cells. And a shader must not depend on the size of a batch.
    let coalesces = packed > 1 || product(inner.iter().map(|along| along.to)) >= COALESCED;
    let grows = coalesces && inner.len() < BLOCKED_DIMS && !(dim == 0 && is_same);
    let sides = (packed..=BLOCK_SIDE).step_by(packed).filter_map(|outputs| Side::new(along, outputs, packed));
    let candidate = |side: Side| Candidate {
        loads: side.distinct(|tap| side.load_of(tap)),
        cells: side.distinct(|tap| tap),
        overhang: along.to.next_multiple_of(side.taps.len()) as f64 / along.to as f64,
        side,
    };
    let coalesced =
        |(place, side): &(usize, Side)| *place == 0 || (grows && (packed == 1 || side.advance <= BLOCK_SIDE));
    sides.enumerate().filter(coalesced).map(|(_, side)| candidate(side)).collect()
}

#[test]
fn blocks_share_taps_and_keep_reads_coalesced() {
    let shape = |len, width| {
        let rule = Taps::Sliding(Sliding { kernel: 3, stride: 1, dilation: 1, before: 1, after: 1 });
        let along = Dim { from: len, to: len, rule };
        let block = Block::best(&Windows { dims: vec![Dim::same(64), along.clone(), along] }, width, 1).unwrap();
        block.sides.iter().map(|side| side.taps.len()).collect::<Vec<_>>()
    };
    assert_eq!(shape(128, 4), [1, 8, 8], "vectors along the rows");
    assert_eq!(shape(35, 1), [1, 7, 1], "without vectors, only down the columns");
}
