//! How threads share the taps of some windows.

use super::taps::{Taps, Windows};
use super::tuning::{BATCH, BUSY, COALESCED, SOLO_TAPS, THREAD_TAPS};

/// An output's taps are cut into `pieces`. Each has `lanes` threads of one workgroup, and each of those takes `rounds`
/// batches of `batch` taps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Team {
    pub pieces: usize,
    pub lanes: usize,
    pub rounds: usize,
    pub batch: usize,
    /// Whether neighbouring threads take neighbouring taps, rather than neighbouring outputs.
    pub along_taps: bool,
}

impl Team {
    /// Neighbouring outputs read neighbouring cells, unless few are kept together and then the windows lie far apart.
    pub fn spreads_along_taps(windows: &Windows, width: usize) -> bool {
        let kept = windows.dims.iter().rev().take_while(|along| matches!(along.rule, Taps::Same));
        let kept = kept.map(|along| along.to).product::<usize>() / width;
        let inner = windows.dims.iter().rfind(|along| !matches!(along.rule, Taps::Same));
        kept < COALESCED && inner.is_some_and(|along| along.from / along.to >= COALESCED)
    }

    pub fn new(windows: &Windows, width: usize, group: usize) -> Self {
        let (taps, outputs) = (windows.taps(), windows.outputs() / width);
        let along_taps = Self::spreads_along_taps(windows, width);
        let lanes = match taps {
            _ if along_taps => (taps / BATCH).max(taps.min(COALESCED) / 2).next_power_of_two().min(group),
            ..=SOLO_TAPS => 1,
            _ => {
                let wanted = taps.div_ceil(THREAD_TAPS).max((BUSY / outputs).min(taps / BATCH));
                wanted.next_power_of_two().min(group.div_ceil(COALESCED))
            }
        };
        let pieces = if taps <= lanes * THREAD_TAPS { 1 } else { taps.div_ceil(lanes * THREAD_TAPS / 2) };
        let each = taps.div_ceil(lanes * pieces);
        let rounds = if lanes == 1 && taps <= SOLO_TAPS { 1 } else { each.div_ceil(BATCH) };
        Self { pieces, lanes, rounds, batch: each.div_ceil(rounds), along_taps }
    }

    pub fn is_solo(&self) -> bool {
        self.pieces * self.lanes * self.rounds == 1
    }
}

#[test]
fn reads_are_coalesced_and_large_windows_shared() {
    for (why, dims, width, along_taps, lanes, pieces) in [
        ("a few channels-last taps stay with one thread", [(9, Some(1)), (64, None)], 4, false, 1, 1),
        ("threads spread along a small plane", [(65536, None), (49, Some(1))], 1, true, 8, 1),
        ("a workgroup takes a large plane", [(768, None), (3136, Some(1))], 1, true, 256, 1),
        ("channels stay together in a large window", [(1000, Some(1)), (96, None)], 4, false, 32, 1),
        ("a huge window takes many workgroups", [(1, None), (1 << 24, Some(1))], 1, true, 256, 2048),
    ] {
        let team = Team::new(&Windows::across(dims), width, 256);
        assert_eq!((team.along_taps, team.lanes, team.pieces), (along_taps, lanes, pieces), "{why}");
    }
}
