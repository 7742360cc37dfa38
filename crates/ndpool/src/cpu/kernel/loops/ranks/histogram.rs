//! The cells of a moving window, as a count for each *level*: the rank of a key among the distinct keys of a tile.

/// Answers for a window that cells enter and leave.
pub(super) trait SlidingHistogram<'a> {
    /// An empty window. There is room for two numbers for each level, and [`BLOCK`] more.
    fn new(room: &'a mut [u64], levels: usize) -> Self;
    /// Adds a cell, with 1, or takes it out, with -1.
    fn change(&mut self, level: usize, by: i64);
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

impl RankHistogram<'_> {
    pub fn count(&self, level: usize) -> usize {
        self.fine[level] as usize
    }

    /// The level of the cell that has `rank` cells before it. There must be one.
    pub fn level_at(&mut self, rank: usize) -> usize {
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
