//! Every reduction on random windows, ranks, layouts and cells. `NDPOOL_GPU_CASES` asks for a longer run.

use crate::adapter::{gpu, skip};
use crate::cases::Case;
use crate::compare::check;
use fastrand::Rng;
use ndpool::{Reduction, f16};
use ndpool_wgpu::wgpu::Features;

fn sweep(reduction: Reduction, first_seed: u64) {
    let Some(gpu) = gpu() else { return };
    let has_f16 = gpu.device().features().contains(Features::SHADER_F16);
    if !has_f16 {
        skip(&"the adapter has no f16, so only f32 is tested");
    }
    let cases = std::env::var("NDPOOL_GPU_CASES").map_or(24, |cases| cases.parse().unwrap());
    for seed in (first_seed..).take(cases) {
        let rng = &mut Rng::with_seed(seed);
        let is_regular = seed % 3 == 2 && reduction != Reduction::Weighted;
        let case = if is_regular { Case::regular(rng, reduction) } else { Case::random(rng, reduction, 6000) };
        println!("seed {seed}");
        if seed % 4 == 3 && has_f16 { check::<f16>(&gpu, &case, rng) } else { check::<f32>(&gpu, &case, rng) }
    }
}

macro_rules! sweeps {
    ($($name:ident $reduction:ident $seed:literal,)*) => {$(
        #[test]
        fn $name() {
            sweep(Reduction::$reduction, $seed);
        }
    )*};
}

sweeps! {
    max Max 0,
    min Min 10_000,
    sum Sum 20_000,
    mean Mean 30_000,
    lp Lp 40_000,
    gem Gem 50_000,
    weighted Weighted 60_000,
    stochastic Stochastic 70_000,
    var Var 80_000,
    std Std 90_000,
}
