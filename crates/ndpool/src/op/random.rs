//! Random numbers that depend only on a seed and a position, and so not on tiles, threads or layouts.

use std::hash::{BuildHasher, RandomState};

/// Threefry-2x32 with 20 rounds (Salmon et al., 2011). It needs only 32-bit sums, rotations and exclusive ors, which
/// every vector unit and GPU has.
#[inline(always)]
pub(crate) fn random_bits(seed: u64, position: u64) -> u64 {
    let low = seed as u32;
    let high = (seed >> 32) as u32;
    let parity = low ^ high ^ 0x1BD1_1BDA;
    let even = [13, 15, 26, 6];
    let odd = [17, 29, 16, 24];
    let state = ((position as u32).wrapping_add(low), ((position >> 32) as u32).wrapping_add(high));
    let state = four_rounds(state, even, high, parity.wrapping_add(1));
    let state = four_rounds(state, odd, parity, low.wrapping_add(2));
    let state = four_rounds(state, even, low, high.wrapping_add(3));
    let state = four_rounds(state, odd, high, parity.wrapping_add(4));
    let (first, second) = four_rounds(state, even, parity, low.wrapping_add(5));
    u64::from(first) << 32 | u64::from(second)
}

#[inline(always)]
fn four_rounds((mut a, mut b): (u32, u32), rotations: [u32; 4], key_a: u32, key_b: u32) -> (u32, u32) {
    for &rotation in &rotations {
        a = a.wrapping_add(b);
        b = b.rotate_left(rotation) ^ a;
    }
    (a.wrapping_add(key_a), b.wrapping_add(key_b))
}

/// A seed for a call that was given none. A forked child inherits the hasher's keys, so the process goes in too.
pub(crate) fn fresh_seed() -> u64 {
    // Only Unix forks, and WebAssembly panics if it is asked for an ID.
    RandomState::new().hash_one(cfg!(unix).then(std::process::id))
}

#[test]
fn matches_the_published_vectors() {
    assert_eq!(random_bits(0, 0), 0x6B20_0159_99BA_4EFE);
    assert_eq!(random_bits(u64::MAX, u64::MAX), 0x1CB9_96FC_BB00_2BE7);
    assert_eq!(random_bits(0x0370_7344_1319_8A2E, 0x85A3_08D3_243F_6A88), 0xC492_3A9C_483D_F7A0);
}
