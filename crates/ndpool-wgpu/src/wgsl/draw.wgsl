// Draws a positive cell with a chance in proportion to its value, by the CPU's rule: in the order of their indices, the
// last to start below the ticket wins. That needs running sums, so each of LANES threads takes SHARE taps in a row.

const SLOTS = GROUP / LANES;

struct Winner { value: F, index: U }

// A sum of chances, and the same of shrunken ones, which cannot overflow.
struct Sums { plain: F, shrunken: F }

fn plus(a: Sums, b: Sums) -> Sums { return Sums(a.plain + b.plain, a.shrunken + b.shrunken); }
fn sums_of(cell: F) -> Sums { return Sums(cell, shrink(cell, zero())); }

var<workgroup> sums: array<Sums, select(1u, GROUP, (LANES > 1u))>;
var<workgroup> winners: array<Winner, select(1u, GROUP, (LANES > 1u))>;

// A cell that is positive or NaN, and else 0.
fn chance(tap: Tap) -> F {
    let cell = cell_at(tap.spot);
    return select(F(0.0), cell, B(tap.real) & (rank(cell) > I(0)));
}

fn later(first: Winner, second: Winner, wins: B) -> Winner {
    return Winner(select(first.value, second.value, wins), select(first.index, second.index, wins));
}

fn work(group: u32, thread: u32) {
    let lane = thread % LANES;
    let job = group * SLOTS + thread / LANES;
    let here = spot_of(min(job, outputs() - 1u));
    let start = lane * SHARE;
    let end = min(start + SHARE, TAPS);

    var all = Sums();
    var before = Sums();
    for (var t = start; t < end; t++) {
        all = plus(all, sums_of(chance(tap_of(here, t))));
    }
    if LANES > 1u {
        sums[thread] = all;
        workgroupBarrier();
        all = Sums();
        for (var other = 0u; other < LANES; other++) {
            if other == lane { before = all; }
            all = plus(all, sums[thread - lane + other]);
        }
    }
    let is_huge = exceeds(all.shrunken, F(0x1p60f));
    let total = select(all.plain, all.shrunken, is_huge);
    var below = select(before.plain, before.shrunken, is_huge);

    let ticket = max(bitcast<U>(total * fraction_at(here)), U(1u));
    var winner = Winner(F(0.0), U(NOTHING));
    for (var t = start; t < end; t++) {
        let tap = tap_of(here, t);
        let cell = chance(tap);
        winner = later(winner, Winner(cell, U(index_of(tap.spot))), !is_zero(cell) & (ticket > bitcast<U>(below)));
        below += select(cell, sums_of(cell).shrunken, is_huge);
    }
    if LANES > 1u {
        winners[thread] = winner;
        workgroupBarrier();
        for (var other = 1u; lane == 0u && other < LANES; other++) {
            let next = winners[thread + other];
            winner = later(winner, next, next.index != U(NOTHING));
        }
    }

    if lane == 0u && job < outputs() {
        let drawn = later(winner, Winner(total, U(NOTHING)), is_nan(total));
        finish(here, drawn.value, drawn.index);
    }
}
