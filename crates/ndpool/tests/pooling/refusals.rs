//! Bad input gets an error that names its cause, and nothing is written.

use ndarray::ArrayD;
use ndpool::{Args, BackwardArgs, Bins, Error, Layout, Operands, Picks, Pool, Scratch, Unpool, Window};

#[test]
fn bad_options() {
    let max = |window| Pool::max(window).axes([1, 2]);
    let two = || Window::sliding([2]);
    for (pool, words) in [
        (
            max(Window::sliding([2, 5]).dilation([2]).padding([1])),
            "kernel_size 5 with dilation 2 spans 9 cells, but axis 2 has only 8 (length 6, padding 1 + 1)",
        ),
        (max(Window::sliding([2, 0])), "kernel_size is 0 on axis 2"),
        (max(Window::sliding([1 << 31])), "kernel_size is 2147483648 on axis 1, but must be 1 to 2147483647"),
        (max(Window::sliding([2, 2, 2])), "kernel_size has 3 entries, but the number of pooled axes is 2"),
        (max(two().stride([0])), "stride is 0 on axis 1"),
        (max(two().dilation([1, 0])), "dilation is 0 on axis 2"),
        (max(two().padding([2])), "window 0 of axis 1 holds nothing but padding"),
        (max(two().padding([(0, 2)])), "window 2 of axis 1 holds nothing but padding"),
        (max(two().bins(Bins::Block)), "bins is for adaptive windows"),
        (max(Window::global().stride([2])), "stride is for sliding windows"),
        (max(Window::adaptive([5]).bins(Bins::Block)), "output_size 5 is more than the 4 cells of axis 1"),
        (max(Window::adaptive([usize::MAX])), "more cells than can be addressed"),
        (max(two()).divisor_override(2), "divisor_override is an option of mean, not of max"),
        (Pool::mean(two()).axes([1]).divisor_override(0), "divisor_override is 0"),
        (Pool::max(Window::sliding([2, 2])), "axes must say which axes to pool"),
        (Pool::max(two()).axes([3]), "axes names axis 3, but shape [3, 4, 6] has only 3"),
        (Pool::max(two()).axes([-4]), "axes names axis -4"),
        (Pool::max(two()).axes([2, -1]), "names axis 2 twice"),
        (Pool::max(two()).axes([]), "axes is empty"),
        (Pool::sum(two()).axes([1]), "the dtype of the sum of uint8 is uint64 or a float, not uint8"),
    ] {
        let message = pool.forward(&ArrayD::<u8>::zeros(vec![3, 4, 6])).expect_err(words).to_string();
        assert!(message.contains(words), "{message:?} lacks {words:?}");
    }
}

#[test]
fn bad_layouts() {
    for (layout, words) in [
        (Layout::row_major(&[0, 2]), "axis 0 is empty"),
        (Layout::row_major(&[1; 33]), "has 33 axes, but the limit is 32"),
        (Layout::row_major(&[usize::MAX, 2]), "more cells than can be addressed"),
        (Layout::new(&[2, 2], &[1], 0), "has shape [2, 2] but strides [1]"),
        (Layout::new(&[2, 2], &[isize::MIN, 1], 0), "reach further than can be addressed"),
    ] {
        let message = Pool::max(Window::global()).axes([0]).plan::<f32>(&layout).expect_err(words).to_string();
        assert!(message.contains(words), "{message:?} lacks {words:?}");
    }
}

#[test]
fn bad_slices_are_left_untouched() {
    let pairs = Window::sliding([2]);
    for (pool, layout, output_len, indices_len, words) in [
        (Pool::max(pairs.clone()), Layout::new(&[4], &[1], 1), 2, 2, "reaches cells 1..5, but its slice has 4"),
        (Pool::max(pairs.clone()), Layout::new(&[4], &[-1], 2), 2, 2, "reaches cells -1..3"),
        (Pool::max(pairs.clone()), Layout::row_major(&[4]), 3, 2, "the output has 3 cells, but shape [2] has 2"),
        (Pool::max(pairs.clone()), Layout::row_major(&[4]), 2, 1, "the indices has 1 cells"),
        (Pool::mean(pairs), Layout::row_major(&[4]), 2, 2, "return_indices is an option of max and min"),
    ] {
        let (mut output, mut indices) = (vec![7.0f32; output_len], vec![7; indices_len]);
        let args = Args::new(&[1.0; 4], &mut output).indices(&mut indices);
        let message = pool.plan(&layout).unwrap().run(args, &mut Scratch::new()).expect_err(words).to_string();
        assert!(message.contains(words), "{message:?} lacks {words:?}");
        assert_eq!((output, indices), (vec![7.0; output_len], vec![7; indices_len]), "{words}");
    }
}

#[test]
fn a_result_too_large_for_memory() {
    let result = Pool::max(Window::adaptive([1 << 56])).forward(&ndarray::array![1.0f32]);
    assert_eq!(result, Err(Error::OutOfMemory(1 << 58)));
}

#[test]
fn bad_operands() {
    let (x, two) = (ArrayD::<f32>::ones(vec![3, 4]), || Window::sliding([2]));
    let (indices, five) = (ArrayD::<i64>::zeros(vec![3, 4]), ArrayD::<f32>::ones(vec![5]));
    let forward = |pool: Pool, operands: Operands<'_, ArrayD<f32>>| pool.axes([1]).forward(operands).map(drop);
    let unpool = |indices: &ArrayD<i64>| Unpool::new(two()).axes([1]).forward(&x, indices).map(drop);
    let plain = || Operands::new(&x);
    for (result, words) in [
        (forward(Pool::lp(two()).p(0.0), plain()), "p (norm_type) is 0, but must be above 0"),
        (forward(Pool::lp(two()).p(f64::NAN), plain()), "is NaN"),
        (forward(Pool::gem(two()).p(f64::INFINITY), plain()), "that of gem must be at most"),
        (forward(Pool::gem(two()).eps(-1.0), plain()), "eps is -1"),
        (forward(Pool::max(two()).p(2.0), plain()), "p is an option of lp and gem, not of max"),
        (forward(Pool::max(two()), plain().seed(1)), "seed is an option of stochastic and fractional"),
        (forward(Pool::max(two()), plain().weights(&five)), "weights is an option of mean and weighted, not of max"),
        (forward(Pool::weighted(two()), plain()), "needs weights"),
        (
            forward(Pool::weighted(two()), plain().weights(&five)),
            "weights has shape [5], but must have the kernel's, [2], or [3, 2]",
        ),
        (forward(Pool::weighted(Window::global()), plain()), "needs sliding windows"),
        (forward(Pool::max(Window::fractional_ratio([2], [1.5])), plain()), "output_ratio is 1.5 on axis 1"),
        (forward(Pool::max(Window::fractional([2], [5])), plain()), "output_size 5 is more than the 4 cells of axis 1"),
        (forward(Pool::max(Window::fractional([2], [2])), plain().samples(&[0.5, 1.0, 0.5])), "sample 1 is 1"),
        (forward(Pool::max(Window::fractional([2], [2])), plain().samples(&[0.5])), "there are 1 samples"),
        (forward(Pool::mean(Window::fractional([2], [2])), plain()), "take max or min, not mean"),
        (forward(Pool::max(Window::spatial_pyramid([2, 0])), plain()), "levels is [2, 0]"),
        (unpool(&(&indices + 8)), "indices holds 8, which is outside the 8 cells of output_size [8]"),
        (unpool(&(&indices - 2)), "indices holds -2"),
        (unpool(&indices.t().to_owned()), "indices has shape [4, 3], but the input has [3, 4]"),
        (Pool::lp(two()).axes([1]).forward(&indices).map(drop), "lp pooling is for floats, but the input is int64"),
        (Pool::max(two()).axes([1]).forward_saving(&indices).map(drop), "gradients are for floats"),
        (
            Pool::max(two()).axes([1]).forward_saving(&x).unwrap().1.backward(&x).map(drop),
            "has shape [3, 4], but the result has [3, 2]",
        ),
    ] {
        let message = result.expect_err(words).to_string();
        assert!(message.contains(words), "{message:?} lacks {words:?}");
    }
}

#[test]
fn a_backward_pass_needs_its_own_forward_pass() {
    let plan = |pool: fn(Window) -> Pool| pool(Window::sliding([2])).plan::<f32>(&Layout::row_major(&[4])).unwrap();
    let (mut picks, scratch) = (Picks::new(), &mut Scratch::new());
    plan(Pool::max).run(Args::new(&[1.0; 4], &mut [0.0; 2]).saving(&mut picks), scratch).unwrap();
    for (plan, saved, words) in [
        (plan(Pool::max), Some(&picks), "not saved by a run of this plan"),
        (plan(Pool::max), None, "needs what its forward pass saved"),
        (plan(Pool::lp), None, "needs the forward pass's input"),
    ] {
        let mut dx = [7.0; 4];
        let args = saved.into_iter().fold(BackwardArgs::new(&[1.0; 2], &mut dx), BackwardArgs::saved);
        let message = plan.backward(args, scratch).expect_err(words).to_string();
        assert!(message.contains(words) && dx == [7.0; 4], "{message:?} lacks {words:?}, or wrote {dx:?}");
    }
}
