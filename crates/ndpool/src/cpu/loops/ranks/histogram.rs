//! The cells of a moving window, by their *level*: a small number that is in the order of their keys.

use arrayvec::ArrayVec;

/// Answers for a window that cells enter and leave.
pub(crate) trait Histogram {
    /// Adds a cell, with 1, or takes it out, with -1.
    fn change(&mut self, level: usize, by: isize);
}

/// Answers by the order of the levels.
pub(crate) trait Ordered: Histogram {
    /// The level of the cell that has `rank` cells before it. There must be one.
    fn level_at(&mut self, rank: usize) -> usize;

    /// The level of the cell after the one at this rank and level. There must be one.
    #[inline(always)]
    fn level_after(&mut self, rank: usize, _level: usize) -> usize {
        self.level_at(rank + 1)
    }
}

/// The levels that share a coarse count, or a node of a tree.
const BLOCK: usize = 16;
/// The levels of bytes, and one below them for masked cells.
pub(crate) const BYTE_LEVELS: usize = 257;

/// Counts of the levels of bytes. A search starts from where the last one ended.
#[derive(Default)]
pub(crate) struct ByteCounts {
    fine: [[u32; BLOCK]; BYTE_LEVELS.div_ceil(BLOCK)],
    coarse: [u32; BYTE_LEVELS.div_ceil(BLOCK)],
    /// A block, and the cells in those before it.
    block: usize,
    before: u32,
}

impl Histogram for ByteCounts {
    #[inline(always)]
    fn change(&mut self, level: usize, by: isize) {
        let block = level / BLOCK;
        let by = by as u32;
        self.fine[block][level % BLOCK] = self.fine[block][level % BLOCK].wrapping_add(by);
        self.coarse[block] = self.coarse[block].wrapping_add(by);
        self.before = self.before.wrapping_add(by.wrapping_mul((block < self.block).into()));
    }
}

impl Ordered for ByteCounts {
    fn level_at(&mut self, rank: usize) -> usize {
        let rank = rank as u32;
        while self.before > rank {
            self.block -= 1;
            self.before -= self.coarse[self.block];
        }
        while self.before + self.coarse[self.block] <= rank {
            self.before += self.coarse[self.block];
            self.block += 1;
        }
        let mut level = self.block * BLOCK;
        let mut seen = self.before;
        for count in self.fine[self.block] {
            seen += count;
            level += usize::from(seen <= rank);
        }
        level
    }
}

/// Takes some zeroed numbers off the front of a room.
fn zeroed<'a>(room: &mut &'a mut [u64], len: usize) -> &'a mut [u64] {
    let words = room.split_off_mut(..len).expect("the room has been counted");
    words.fill(0);
    words
}

/// A bit for each level, where no two cells have the same. A search starts from the word where the last one ended, and
/// skips any number of empty ones at once: in a ringing signal, that is most of them.
pub(crate) struct BitSet<'a> {
    /// The bits, and then one for each word of the layer before that may not be 0. Searches clear those that are stale.
    layers: [&'a mut [u64]; 3],
    /// A word, and the cells in those before it.
    word: usize,
    before: usize,
}

impl<'a> BitSet<'a> {
    /// A search may start just past the last bit.
    fn words(levels: usize) -> [usize; 3] {
        [6, 12, 18].map(|shift| (levels >> shift) + 2)
    }

    pub fn room(levels: usize) -> usize {
        Self::words(levels).iter().sum()
    }

    pub fn new(mut room: &'a mut [u64], levels: usize) -> Self {
        Self { layers: Self::words(levels).map(|len| zeroed(&mut room, len)), word: 0, before: 0 }
    }
}

impl Histogram for BitSet<'_> {
    #[inline(always)]
    fn change(&mut self, level: usize, by: isize) {
        self.before = self.before.wrapping_add_signed(by * isize::from(level / 64 < self.word));
        self.layers[0][level / 64] ^= 1 << (level % 64);
        if by > 0 {
            self.layers[1][level >> 12] |= 1 << ((level >> 6) % 64);
            self.layers[2][level >> 18] |= 1 << ((level >> 12) % 64);
        }
    }
}

/// The nearest bit of the first layer that is set, from this one on: going `UP`, or else down. There must be one.
fn nearest<const UP: bool>(layers: &mut [&mut [u64]], from: usize) -> usize {
    let [layer, above @ ..] = layers else { return from };
    let mut word = from / 64;
    let mut bits = layer[word] & if UP { u64::MAX << (from % 64) } else { u64::MAX >> (63 - from % 64) };
    while bits == 0 {
        if let (0, [summary, ..]) = (layer[word], &mut *above) {
            summary[word / 64] &= !(1 << (word % 64));
        }
        word = nearest::<UP>(above, if UP { word + 1 } else { word - 1 });
        bits = layer[word];
    }
    64 * word + if UP { bits.trailing_zeros() } else { bits.ilog2() } as usize
}

/// A 1 in each byte.
const BYTES: u64 = u64::MAX / 0xFF;

/// In each byte, the bits that are set up to its end.
#[inline(always)]
fn running_counts(bits: u64) -> u64 {
    let pairs = bits - ((bits >> 1) & (0x55 * BYTES));
    let nibbles = (pairs & (0x33 * BYTES)) + ((pairs >> 2) & (0x33 * BYTES));
    ((nibbles + (nibbles >> 4)) & (0x0F * BYTES)).wrapping_mul(BYTES)
}

/// For each byte, the places of its bits that are set.
static SET_BITS: [[u8; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut entry = 0usize;
    while entry < 256 * 8 {
        let byte = entry / 8;
        let place = entry % 8;
        if byte >> place & 1 == 1 {
            table[byte][(byte % (1 << place)).count_ones() as usize] = place as u8;
        }
        entry += 1;
    }
    table
};

/// The place of the set bit that has `rank` others below it. There must be one.
#[inline(always)]
pub(crate) fn set_bit(bits: u64, rank: u64) -> usize {
    let counts = running_counts(bits);
    // The top bit of a byte survives the subtraction where its count is at most the rank.
    let passed = ((rank * BYTES + 0x80 * BYTES - counts) >> 7) & BYTES;
    let shift = 8 * (passed.wrapping_mul(BYTES) >> 56);
    let place = SET_BITS[usize::from((bits >> shift) as u8)][rank.wrapping_sub(counts << 8 >> shift) as usize % 8];
    shift as usize + usize::from(place)
}

impl Ordered for BitSet<'_> {
    #[inline(always)]
    fn level_at(&mut self, rank: usize) -> usize {
        while self.before > rank {
            self.word -= 1;
            if self.layers[0][self.word] == 0 {
                self.word = nearest::<false>(&mut self.layers, 64 * self.word) / 64;
            }
            self.before -= self.layers[0][self.word].count_ones() as usize;
        }
        loop {
            let bits = self.layers[0][self.word];
            let rank = (rank - self.before) as u64;
            let counts = running_counts(bits);
            if rank < counts >> 56 {
                return 64 * self.word + set_bit(bits, rank);
            }
            (self.word, self.before) = (self.word + 1, self.before + (counts >> 56) as usize);
            if self.layers[0][self.word] == 0 {
                self.word = nearest::<true>(&mut self.layers, 64 * self.word) / 64;
            }
        }
    }

    #[inline(always)]
    fn level_after(&mut self, _: usize, level: usize) -> usize {
        match self.layers[0][level / 64] >> (level % 64) >> 1 {
            0 => nearest::<true>(&mut self.layers, level + 1),
            rest => level + 1 + rest.trailing_zeros() as usize,
        }
    }
}

/// Finds the most frequent level. A leaf has a count above a level whose bits are flipped, so the larger of two is the
/// more frequent, or else the lower. A node is at least its children: only a search lowers it, and only if it is the root.
pub(crate) struct Tournament<'a> {
    leaves: &'a mut [u64],
    parents: &'a mut [u64],
    /// The layers above those, up to one that has just the root.
    above: ArrayVec<&'a mut [u64], 8>,
}

impl<'a> Tournament<'a> {
    pub const fn room(levels: usize) -> usize {
        levels + levels / (BLOCK - 1) + 10 * BLOCK
    }

    pub fn new(mut room: &'a mut [u64], levels: usize) -> Self {
        let lens = std::iter::successors(Some(levels.max(BLOCK + 1)), |&len| (len > 1).then(|| len.div_ceil(BLOCK)));
        let mut layers = lens.map(|len| zeroed(&mut room, len.next_multiple_of(BLOCK)));
        let [leaves, parents] = [(); 2].map(|()| layers.next().expect("there are three layers at least"));
        leaves.iter_mut().zip(0u32..).for_each(|(leaf, level)| *leaf = (!level).into());
        Self { leaves, parents, above: layers.collect() }
    }

    /// The most frequent level, or 0 in an empty window.
    pub fn winner(&mut self) -> usize {
        loop {
            let root = self.above[self.above.len() - 1][0];
            let mut node = if root >> 32 == 0 { return 0 } else { !(root as u32) as usize };
            if self.leaves[node] == root {
                return node;
            }
            let mut below = &*self.leaves;
            for layer in std::iter::once(&mut self.parents).chain(&mut self.above) {
                node /= BLOCK;
                layer[node] = below.as_chunks::<BLOCK>().0[node].into_iter().fold(0, u64::max);
                below = layer;
            }
        }
    }
}

impl Histogram for Tournament<'_> {
    #[inline(always)]
    fn change(&mut self, level: usize, by: isize) {
        let leaf = self.leaves[level].wrapping_add_signed((by as i64) << 32);
        let mut node = level / BLOCK;
        self.leaves[level] = leaf;
        if by > 0 {
            // A branch here would often be mispredicted, and further up it seldom is.
            self.parents[node] = self.parents[node].max(leaf);
            for layer in &mut self.above {
                node /= BLOCK;
                if layer[node] >= leaf {
                    break;
                }
                layer[node] = leaf;
            }
        }
    }
}

#[test]
fn searches_cross_any_gap() {
    let levels = 1 << 20;
    let rng = &mut fastrand::Rng::with_seed(0);
    let mut words = vec![7; BitSet::room(levels)];
    let mut nodes = vec![7; Tournament::room(levels)];
    let mut set = BitSet::new(&mut words, levels);
    let mut tournament = Tournament::new(&mut nodes, levels);
    let mut held: Vec<usize> = Vec::new();
    for _ in 0..3000 {
        let near = rng.choice([0, 63, 4095, 262_143, levels - 2]).unwrap();
        let entering = if rng.bool() { near + rng.usize(..2) } else { rng.usize(..levels) };
        if !held.contains(&entering) {
            held.push(entering);
            set.change(entering, 1);
            tournament.change(entering / 2, 1);
        }
        if held.len() > 6 {
            let leaving = held.swap_remove(rng.usize(..6));
            set.change(leaving, -1);
            tournament.change(leaving / 2, -1);
        }
        held.sort_unstable();
        let rank = rng.usize(..held.len());
        assert_eq!(set.level_at(rank), held[rank]);
        assert!(held.get(rank + 1).is_none_or(|&next| set.level_after(rank, held[rank]) == next));
        let pair = held.windows(2).find(|pair| pair[0] / 2 == pair[1] / 2);
        assert_eq!(tournament.winner(), pair.unwrap_or(&held)[0] / 2);
    }
}
