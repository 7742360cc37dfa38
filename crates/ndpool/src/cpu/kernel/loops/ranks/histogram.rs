//! The cells of a moving window, as a count for each *level*: the rank of a key among the distinct keys of a tile.

/// Answers for a window that cells enter and leave.
pub(super) trait SlidingHistogram<'a> {
    /// An empty window. There is room for two numbers for each level, and [`BLOCK`] more.
    fn new(room: &'a mut [u64], levels: usize) -> Self;
    /// Adds a cell, with 1, or takes it out, with -1.
    fn change(&mut self, level: usize, by: i64);
}

/// Answers by the order of the levels.
pub(super) trait Ordered<'a>: SlidingHistogram<'a> {
    fn count(&self, level: usize) -> usize;
    /// The level of the cell that has `rank` cells before it. There must be one.
    fn level_at(&mut self, rank: usize) -> usize;
}

/// The levels that share a coarse count.
pub(super) const BLOCK: usize = 16;

/// Finds the level at any rank in order, starting from where the last one was.
pub(super) struct RankHistogram<'a> {
    fine: &'a mut [u64],
    coarse: &'a mut [u64],
    /// A block, and the cells in those before it.
    block: usize,
    before: u64,
}

impl<'a> SlidingHistogram<'a> for RankHistogram<'a> {
    fn new(room: &'a mut [u64], levels: usize) -> Self {
        let blocks = levels.div_ceil(BLOCK);
        let room = &mut room[..blocks * (BLOCK + 1)];
        room.fill(0);
        let (coarse, fine) = room.split_at_mut(blocks);
        Self { fine, coarse, block: 0, before: 0 }
    }

    #[inline(always)]
    fn change(&mut self, level: usize, by: i64) {
        self.fine[level] = self.fine[level].wrapping_add_signed(by);
        self.coarse[level / BLOCK] = self.coarse[level / BLOCK].wrapping_add_signed(by);
        self.before = self.before.wrapping_add_signed(by * i64::from(level / BLOCK < self.block));
    }
}

impl<'a> Ordered<'a> for RankHistogram<'a> {
    fn count(&self, level: usize) -> usize {
        self.fine[level] as usize
    }

    fn level_at(&mut self, rank: usize) -> usize {
        let rank = rank as u64;
        while self.before > rank {
            self.block -= 1;
            self.before -= self.coarse[self.block];
        }
        while self.before + self.coarse[self.block] <= rank {
            self.before += self.coarse[self.block];
            self.block += 1;
        }
        let (mut level, mut seen) = (self.block * BLOCK, self.before);
        for count in &self.fine[level..][..BLOCK] {
            seen += count;
            level += usize::from(seen <= rank);
        }
        level
    }
}

/// For a window that changes by a cell or two, so that a rank moves by as few. It steps from one level that has cells
/// straight to the next, however many empty ones lie between: in a ringing signal, that is most of them.
pub(super) struct Stepper<'a> {
    counts: &'a mut [u64],
    /// A bit for each level that has cells, and then for each word of the layer before that is not 0.
    layers: [&'a mut [u64]; 3],
    /// A level, and the cells in those before it.
    level: usize,
    before: u64,
}

impl<'a> SlidingHistogram<'a> for Stepper<'a> {
    fn new(mut room: &'a mut [u64], levels: usize) -> Self {
        let mut take = |len: usize| {
            let words = room.split_off_mut(..len).expect("there are two numbers for each level");
            words.fill(0);
            words
        };
        // A search may start just past the last bit.
        Self { counts: take(levels), layers: [6, 12, 18].map(|shift| take((levels >> shift) + 2)), level: 0, before: 0 }
    }

    #[inline(always)]
    fn change(&mut self, level: usize, by: i64) {
        self.before = self.before.wrapping_add_signed(by * i64::from(level < self.level));
        let (mut place, mut below) = (level, self.counts[level].wrapping_add_signed(by));
        self.counts[level] = below;
        for layer in &mut self.layers {
            below = layer[place / 64] & !(1 << (place % 64)) | u64::from(below != 0) << (place % 64);
            place /= 64;
            layer[place] = below;
        }
    }
}

/// The first bit of the first layer that is set, from this one on. There must be one.
fn next_set(layers: &[&mut [u64]], from: usize) -> usize {
    let [layer, above @ ..] = layers else { return from };
    match layer[from / 64] >> (from % 64) {
        0 => next_set(layers, 64 * next_set(above, from / 64 + 1)),
        rest => from + rest.trailing_zeros() as usize,
    }
}

/// Likewise the last, up to this one.
fn last_set(layers: &[&mut [u64]], to: usize) -> usize {
    let [layer, above @ ..] = layers else { return to };
    match layer[to / 64] << (63 - to % 64) {
        0 => last_set(layers, 64 * last_set(above, to / 64 - 1) + 63),
        rest => to - rest.leading_zeros() as usize,
    }
}

impl<'a> Ordered<'a> for Stepper<'a> {
    fn count(&self, level: usize) -> usize {
        self.counts[level] as usize
    }

    #[inline(always)]
    fn level_at(&mut self, rank: usize) -> usize {
        while self.before > rank as u64 {
            self.level = last_set(&self.layers, self.level - 1);
            self.before -= self.counts[self.level];
        }
        while self.before + self.counts[self.level] <= rank as u64 {
            self.before += self.counts[self.level];
            self.level = next_set(&self.layers, self.level + 1);
        }
        self.level
    }
}

/// Keeps the most frequent level at the root of a tree. A node has a count above a level whose bits are flipped, so the
/// larger of two is the more frequent, or else the lower.
pub(super) struct Tournament<'a>(&'a mut [u64]);

impl<'a> SlidingHistogram<'a> for Tournament<'a> {
    fn new(room: &'a mut [u64], levels: usize) -> Self {
        let nodes = &mut room[..2 * levels];
        for level in 0..levels {
            nodes[levels + level] = u64::from(!(level as u32));
        }
        for node in (1..levels).rev() {
            nodes[node] = nodes[2 * node].max(nodes[2 * node + 1]);
        }
        Self(nodes)
    }

    #[inline(always)]
    fn change(&mut self, level: usize, by: i64) {
        let mut node = self.0.len() / 2 + level;
        let mut winner = self.0[node].wrapping_add_signed(by << 32);
        while self.0[node] != winner {
            self.0[node] = winner;
            if node == 1 {
                break;
            }
            (winner, node) = (winner.max(self.0[node ^ 1]), node / 2);
        }
    }
}

impl Tournament<'_> {
    pub fn winner(&self) -> usize {
        !(self.0[1] as u32) as usize
    }
}

#[test]
fn a_stepper_crosses_any_gap() {
    let (levels, rng) = (1 << 20, &mut fastrand::Rng::with_seed(0));
    let (mut room, mut held) = (vec![7; 2 * levels + BLOCK], Vec::new());
    let mut stepper = Stepper::new(&mut room, levels);
    for _ in 0..3000 {
        let near = rng.choice([0, 63, 4095, 262_143, levels - 2]).unwrap();
        held.push(if rng.bool() { near + rng.usize(..2) } else { rng.usize(..levels) });
        stepper.change(held[held.len() - 1], 1);
        if held.len() > 6 {
            stepper.change(held.swap_remove(rng.usize(..6)), -1);
        }
        held.sort_unstable();
        let rank = rng.usize(..held.len());
        assert_eq!(stepper.level_at(rank), held[rank]);
    }
}
