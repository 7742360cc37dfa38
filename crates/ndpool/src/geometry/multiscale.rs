//! The levels of a multiscale pyramid. Each is known by its *kernel*: the cells of the source that one result covers.

use super::axis::{Axis, Rule};
use super::sliding::Sliding;
use crate::array::{Result, require};

/// Far more than any axis can be halved, and few enough that a mistaken argument cannot exhaust memory.
const MAX_LEVELS: usize = 256;

/// The kernel of each level, cut to `lens`, which are the lengths of the pooled axes.
///
/// The last of `factors` repeats: up to `levels`, or else for as long as it shrinks an axis.
pub(crate) fn level_kernels(factors: &[Vec<usize>], levels: Option<usize>, lens: &[usize]) -> Result<Vec<Vec<usize>>> {
    for factor in factors {
        let entries = factor.len();
        let axes = lens.len();
        require!(
            entries == 1 || entries == axes,
            "factor has {entries} entries, but the number of pooled axes is {axes}"
        );
        require!(!factor.contains(&0), "factor is {factor:?}, but each entry must be at least 1");
    }
    let asked = levels.unwrap_or(factors.len());
    require!(asked <= MAX_LEVELS, "levels is {asked}, but must be at most {MAX_LEVELS}");
    let mut kernels = Vec::new();
    let mut kernel = vec![1usize; lens.len()];
    let repeated = factors.last().into_iter().cycle();
    for factor in factors.iter().chain(repeated).take(levels.unwrap_or(usize::MAX)) {
        let grown = kernel.iter().zip(factor.iter().cycle()).zip(lens);
        let grown: Vec<usize> = grown.map(|((cells, &factor), &len)| cells.saturating_mul(factor).min(len)).collect();
        if levels.is_none() && grown == kernel && kernels.len() + 1 >= factors.len() {
            break;
        }
        kernel = grown;
        kernels.push(kernel.clone());
    }
    Ok(kernels)
}

impl Axis {
    /// Windows of `kernel` cells side by side, the last of which may be cut short.
    pub fn ragged(len: usize, kernel: usize) -> Self {
        let kernel = kernel.min(len);
        let sliding = Sliding { kernel, stride: kernel, dilation: 1, before: 0, after: 0 };
        Self { len, count: len.div_ceil(kernel), rule: Rule::Sliding(sliding) }
    }

    /// The windows that make the level of kernel `to` out of the level of kernel `from`, of a source of `len` cells.
    pub fn between_levels(len: usize, from: usize, to: usize) -> Self {
        Self::ragged(len.div_ceil(from), to.div_ceil(from))
    }
}
