// LANES threads fold one piece of an output's taps, each taking every LANES-th, and then merge as a tree.

const SLOTS = GROUP / LANES;
const LANE_STEP = select(SLOTS, 1u, ALONG_TAPS);

var<workgroup> folded: array<Acc, select(1u, GROUP, (LANES > 1u))>;

fn work(group: u32, thread: u32) {
    let lane = thread / LANE_STEP % LANES;
    let wanted = group * SLOTS + select(thread % SLOTS, thread / LANES, ALONG_TAPS);
    // Spare threads repeat the last job, since all must reach the barriers.
    let job = min(wanted, outputs() * PIECES - 1u);
    let piece = select(0u, job / outputs(), PIECES > 1u);
    let here = spot_of(job - piece * outputs());

    var acc = nothing();
    for (var turn = 0u; turn < ROUNDS; turn++) {
        acc = merge(acc, batch(here, (piece * ROUNDS + turn) * BATCH * LANES + lane));
    }
    for (var turn = 0u; turn < LEVELS; turn++) {
        let half = LANES >> (turn + 1u);
        if lane >= half && lane < 2u * half {
            folded[thread] = acc;
        }
        workgroupBarrier();
        if lane < half {
            acc = merge(acc, folded[thread + half * LANE_STEP]);
        }
    }
    if lane == 0u && job == wanted {
        deliver(here, piece, acc);
    }
}
