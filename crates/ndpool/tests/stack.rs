//! Calls fit on a small stack. `scripts/test` runs this without optimisation too, where frames are largest.

use ndarray::{Array3, array};
use ndpool::{Operands, Pool, Pyramid, Reduction, SimdLevel, Window};

/// Half of what macOS gives a new thread.
const STACK: usize = 256 << 10;

fn pool_everything(level: SimdLevel) {
    let sliding = |kernel, stride| Window::sliding([kernel]).stride([stride]).padding([kernel / 2]);
    let windows = [sliding(2, 2), sliding(3, 1), sliding(3, 2), sliding(5, 1), sliding(9, 1), Window::global()];
    let reductions = [Reduction::Max, Reduction::Mean, Reduction::Lp, Reduction::Stochastic, Reduction::Median];
    for (shape, axes) in [([2, 12, 80], [1, 2]), ([12, 12, 64], [0, 1]), ([32, 7, 7], [1, 2])] {
        let (floats, bytes) = (Array3::<f32>::ones(shape), Array3::<u8>::ones(shape));
        let pool = |reduction, window: &Window| Pool::new(reduction, window.clone()).axes(axes).simd_level(level);
        for window in &windows {
            for reduction in reductions {
                let (result, saved) = pool(reduction, window).forward_saving(&floats).unwrap();
                assert_eq!(pool(reduction, window).forward(&floats).unwrap(), result);
                saved.backward(&result).unwrap();
            }
            for reduction in [Reduction::Max, Reduction::Median, Reduction::Mode] {
                assert!(pool(reduction, window).forward(&bytes).unwrap().iter().all(|&cell| cell == 1));
            }
        }
        let weights = array![[1.0, 2.0], [3.0, 4.0]];
        pool(Reduction::Weighted, &windows[0]).forward(Operands::new(&floats).weights(&weights)).unwrap();
        Pyramid::new(pool(Reduction::Mean, &Window::sliding([2]))).forward(&bytes).unwrap();
    }
}

#[test]
fn calls_fit_on_a_small_stack() {
    // An overflow aborts the process.
    let thread = std::thread::Builder::new().stack_size(STACK);
    thread.spawn(|| SimdLevel::supported().for_each(pool_everything)).unwrap().join().unwrap();
}
