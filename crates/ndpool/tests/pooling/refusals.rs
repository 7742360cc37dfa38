//! Bad input gets an error that names its cause, and nothing is written.

use ndarray::ArrayD;
use ndpool::{Args, Bins, Error, Layout, Pool, Scratch, Window};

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
