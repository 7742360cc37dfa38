//! Where windows fall.

use crate::cases::Case;
use crate::oracle::{self, Rule};
use ndarray::{Array1, ArrayD, array};
use ndpool::{Bins, Padding, Pool, Reduction, Window};

const MOST: usize = i32::MAX as usize;

#[test]
fn the_first_and_last_cell_of_each_window() {
    let sliding = |k, s| Window::sliding([k]).stride([s]);
    let adaptive = |m: usize, bins| Window::adaptive([m]).bins(bins);
    for (why, n, window, want) in [
        ("floor drops the short window", 5, sliding(2, 2), vec![(0, 1), (2, 3)]),
        ("ceil keeps it", 5, sliding(2, 2).ceil_mode(true), vec![(0, 1), (2, 3), (4, 4)]),
        ("none starts in the end padding", 5, sliding(2, 2).padding([1]).ceil_mode(true), vec![(0, 0), (1, 2), (3, 4)]),
        ("ceil lets a kernel outgrow its axis", 4, sliding(5, 2).ceil_mode(true), vec![(0, 3)]),
        ("same puts its odd cell after", 3, sliding(2, 1).padding(Padding::Same), vec![(0, 1), (1, 2), (2, 2)]),
        ("same_lower puts it before", 3, sliding(2, 1).padding(Padding::SameLower), vec![(0, 0), (0, 1), (1, 2)]),
        ("same ignores ceil_mode", 8, sliding(2, 4).padding(Padding::Same).ceil_mode(true), vec![(0, 1), (4, 5)]),
        (
            "same covers a dilated span",
            3,
            sliding(2, 1).dilation([2]).padding(Padding::Same),
            vec![(1, 1), (0, 2), (1, 1)],
        ),
        ("the largest kernel", 2, sliding(MOST, 1).padding(Padding::Same), vec![(0, 1), (0, 1)]),
        ("the largest of all", 2, sliding(MOST, MOST).dilation([MOST]).padding(Padding::Same), vec![(1, 1)]),
        ("cover bins share cells", 5, adaptive(3, Bins::Cover), vec![(0, 1), (1, 3), (3, 4)]),
        ("partition bins do not", 5, adaptive(3, Bins::Partition), vec![(0, 0), (1, 2), (3, 4)]),
        ("unless there are too few", 2, adaptive(3, Bins::Partition), vec![(0, 0), (0, 0), (1, 1)]),
        ("the last block takes the rest", 5, adaptive(3, Bins::Block), vec![(0, 0), (1, 1), (2, 4)]),
        ("None keeps the axis", 2, Window::adaptive([None]), vec![(0, 0), (1, 1)]),
        ("no bins", 2, adaptive(0, Bins::Cover), vec![]),
    ] {
        let positions: Array1<i32> = (0..n).collect();
        let [first, last] = [Pool::min, Pool::max].map(|pool| pool(window.clone()).forward(&positions).expect(why));
        assert_eq!(first.into_iter().zip(last).collect::<Vec<_>>(), want, "{why}");
    }
}

#[test]
fn every_small_sliding_window_is_accepted_or_refused_as_the_oracle_says() {
    for [n, k, s, d, before, after, ceil] in
        ndarray::indices(&[4, 3, 4, 7, 9, 9, 2][..]).into_iter().map(|at| std::array::from_fn(|i| at[i] as i64))
    {
        let rule = Rule::Sliding { k: k + 1, s: s + 1, d: d + 1, before, after, ceil: ceil == 1 };
        let x: Array1<i64> = (0..=n).map(|cell| 1 << cell).collect();
        let want = oracle::pool(x.shape(), &[rule], |cells, _| cells.iter().map(|cell| x[cell.flat]).sum::<i64>());
        let got = Case::dense(x.shape(), &[rule]).pool(Reduction::Sum).forward(&x);
        assert_eq!(got.ok().map(Array1::into_dyn), want, "{rule:?} on {} cells", n + 1);
    }
}

#[test]
fn sizes_follow_the_order_of_axes_and_indices_that_of_the_array() {
    let x = array![[0, 5, 0], [5, 0, 9]];
    let pool = Pool::max(Window::sliding([2, 1]).stride([1])).axes([-1, 0]);
    assert_eq!(pool.forward_with_indices(&x).unwrap(), (array![[5, 5], [5, 9]], array![[1, 1], [3, 5]]));
}

#[test]
fn an_empty_axis_that_is_not_pooled_gives_an_empty_result() {
    let y = Pool::mean(Window::sliding([2])).axes([1]).forward(&ArrayD::<f32>::zeros(vec![0, 4])).unwrap();
    assert_eq!(y.shape(), [0, 2]);
}

#[test]
fn thirty_two_axes() {
    let shape: Vec<usize> = (0..32).map(|axis| 1 + axis % 2).collect();
    let x = ArrayD::from_shape_vec(shape, (0..65536i64).collect()).unwrap();
    let y = Pool::sum(Window::sliding([2; 32]).padding([(1, 0)])).forward(&x).unwrap();
    assert_eq!((y.ndim(), y.sum()), (32, 0));
    let y = Pool::sum(Window::sliding([2; 32]).padding([(0, 1)])).forward(&x).unwrap();
    assert_eq!(y.sum(), x.sum());
}
