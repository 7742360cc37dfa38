//! Prefetches the next tile while this one is computed.
//!
//! Most of a tile's steps work in cache, and memory would idle meanwhile. So their inner loops report their
//! progress in *ticks*, and every so many ticks a burst of the next tile's cache lines is prefetched.

use crate::cpu::simd::{LINE, prefetch};

/// About how many cache lines the prefetcher asks for at a time.
const PREFETCH_BURST: usize = 16;

/// A tile's part of an array: `runs` stretches of `run` bytes, `pitch` apart.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stretches {
    pub start: usize,
    pub run: usize,
    pub pitch: isize,
    pub runs: usize,
}

#[derive(Clone, Copy, Default)]
struct Stream {
    /// What is left to prefetch, apart from the first `done` bytes.
    left: Stretches,
    done: usize,
    /// The bytes to ask for at a time.
    burst: usize,
}

#[derive(Default)]
pub(crate) struct Prefetcher {
    /// The ticks until the next burst, from the start of the tile to it, and between bursts.
    left: isize,
    due: isize,
    period: isize,
    streams: [Stream; Self::STREAMS],
    len: usize,
    nearest: bool,
}

impl Prefetcher {
    pub const STREAMS: usize = 4;

    /// Sets what to prefetch during this tile, spread over as many ticks as the last tile took. Lines go into the
    /// `nearest` cache, or else the second.
    pub fn aim(&mut self, targets: impl Iterator<Item = Stretches>, nearest: bool) {
        self.nearest = nearest;
        let ticks = self.due.abs_diff(self.left);
        self.len = self.streams.iter_mut().zip(targets).map(|(stream, left)| stream.left = left).count();
        let streams = &mut self.streams[..self.len];
        let lines = |stream: &Stream| stream.left.runs * stream.left.run.div_ceil(LINE);
        // A burst ends with its run.
        let runs = streams.iter().map(|stream| stream.left.runs).max().unwrap_or(0);
        let bursts = (streams.iter().map(lines).sum::<usize>() / PREFETCH_BURST).max(runs).min(ticks / 4);
        let period = ticks.checked_div(bursts).unwrap_or(usize::MAX / 4);
        [self.left, self.due, self.period] = [period as isize; 3];
        let bursts = (ticks / period).max(1);
        streams.iter_mut().for_each(|stream| (stream.done, stream.burst) = (0, lines(stream).div_ceil(bursts) * LINE));
    }

    /// Reports progress: about how many vectors were loaded since the last call.
    #[inline(always)]
    pub fn tick(&mut self, work: usize) {
        self.left -= work as isize;
        while work > 0 && self.left <= 0 {
            self.burst();
        }
    }

    /// Inlined, because a call would make the loop around it spill its vectors.
    #[cold]
    #[inline(always)]
    fn burst(&mut self) {
        self.left += self.period.max(1);
        self.due += self.period.max(1);
        let nearest = self.nearest;
        for Stream { left, done, burst } in self.streams.iter_mut().take(self.len) {
            if left.runs > 0 {
                let end = left.run.min(*done + *burst);
                let start = left.start;
                let mut at = *done;
                while at < end {
                    let line = std::ptr::without_provenance(start.wrapping_add(at));
                    if nearest {
                        prefetch::<true>(line)
                    } else {
                        prefetch::<false>(line)
                    }
                    at += LINE;
                }
                *done = at;
                if *done >= left.run {
                    (left.start, left.runs, *done) = (left.start.wrapping_add_signed(left.pitch), left.runs - 1, 0);
                }
            }
        }
    }
}
