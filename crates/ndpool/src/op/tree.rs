//! Expressions, as trees of functions of one or two operands.

#![allow(missing_docs)]

use super::function::Function;

/// A value for each cell or window, computed from leaves of type `L` by functions of type `F`.
#[derive(Clone, Debug, PartialEq)]
pub enum Tree<L, F = Function> {
    Leaf(L),
    Apply(F, Box<Self>, Option<Box<Self>>),
}

impl<L, F> From<L> for Tree<L, F> {
    fn from(leaf: L) -> Self {
        Self::Leaf(leaf)
    }
}

impl<L: Clone, F: Clone> Tree<L, F> {
    /// `function(self)`, or just `self` if there is no function.
    pub(crate) fn apply(self, function: impl Into<Option<F>>) -> Self {
        match function.into() {
            Some(function) => Self::Apply(function, Box::new(self), None),
            None => self,
        }
    }

    /// `function(self, second)`.
    pub(crate) fn join(self, function: F, second: impl Into<Self>) -> Self {
        Self::Apply(function, Box::new(self), Some(Box::new(second.into())))
    }

    /// Every leaf, from left to right.
    pub fn leaves(&self) -> Vec<&L> {
        match self {
            Self::Leaf(leaf) => vec![leaf],
            Self::Apply(_, first, second) => [first].into_iter().chain(second).flat_map(|tree| tree.leaves()).collect(),
        }
    }

    /// Replaces each outermost subtree for which `rule` gives another.
    pub(crate) fn rewrite(&self, rule: &mut impl FnMut(&Self) -> Option<Self>) -> Self {
        rule(self).unwrap_or_else(|| match self {
            Self::Leaf(_) => self.clone(),
            Self::Apply(function, first, second) => {
                let mut rewritten = |tree: &Self| Box::new(tree.rewrite(rule));
                Self::Apply(function.clone(), rewritten(first), second.as_deref().map(rewritten))
            }
        })
    }
}
