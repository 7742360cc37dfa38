//! The loops, one file for each shape.
//!
//! | loop | what it does |
//! |---|---|
//! | [`stencil`] | reduces a short list of taps, over any number of axes at once |
//! | [`shuffled`] | does so along a line too, with its edges, where nothing lies across it to fill a vector |
//! | [`pixels`] | does so for a few channels, with one vector for each pixel |
//! | [`gathered`] | does so along a line, with any stride |
//! | [`rolling`] | does either with small windows of stride 1 along one more axis, which stay in registers |
//! | [`van_herk`] | reduces any windows of one axis, in a time that does not depend on their size |
//! | [`blocks`] | does so for equal windows of stride 1 and a few dozen cells |
//! | [`van_herk_along`] | does so for long windows of stride 1 along a line |
//! | [`doubling`] | reduces shorter ones, with shuffles |
//! | [`joined_rows`] | reduces small ones, across the ends of rows |
//! | [`horizontal`] | reduces one contiguous window in each of many planes |
//! | [`formula_scan`] | is van Herk's method for states of several floats |
//! | [`transpose`] | swaps two axes, so that the others can run on whole vectors |
//! | [`map`], [`formula`] | apply a function to each cell |
//! | [`scatter`] | moves cells to or from positions that indices name |
//! | [`fractional`] | finds the extremes of fractional windows |
//! | [`ranks`] | finds the quantiles or modes of large windows |
//! | [`area`] | sums bins that cut cells, along one axis |
//! | [`regions`] | pools the bins of a box, which has its own taps |
//! | [`halving`] | adds rows and pairs of cells, for a pyramid of means |

pub(crate) mod area;
pub(crate) mod blocks;
pub(crate) mod doubling;
pub(crate) mod folding;
pub(crate) mod formula;
pub(crate) mod formula_scan;
pub(crate) mod fractional;
pub(crate) mod gathered;
pub(crate) mod halving;
pub(crate) mod horizontal;
pub(crate) mod joined_rows;
pub(crate) mod map;
pub(crate) mod pixels;
pub(crate) mod ranks;
pub(crate) mod regions;
pub(crate) mod rolling;
pub(crate) mod run_argmax;
pub(crate) mod scatter;
pub(crate) mod shuffled;
pub(crate) mod slide;
pub(crate) mod stencil;
pub(crate) mod total;
pub(crate) mod transpose;
pub(crate) mod unroll;
pub(crate) mod van_herk;
pub(crate) mod van_herk_along;
