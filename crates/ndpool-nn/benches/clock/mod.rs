//! The clock of the Rust benchmarks.

use std::time::{Duration, Instant};

/// The lowest median time of each function, in microseconds. They take turns, so that a slow spell of the machine hits
/// them all.
pub fn best_of<const N: usize>(mut runs: [&mut dyn FnMut(); N]) -> [f64; N] {
    let mut best = [f64::INFINITY; N];
    for _ in 0..5 {
        for (run, best) in runs.iter_mut().zip(&mut best) {
            *best = best.min(median(run));
        }
    }
    best
}

fn median(run: &mut dyn FnMut()) -> f64 {
    let (mut times, stop) = (Vec::new(), Instant::now() + Duration::from_millis(60));
    while times.len() < 3 || Instant::now() < stop {
        let start = Instant::now();
        run();
        times.push(start.elapsed());
    }
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e6
}
