//! The name of a loop, or of a rule that gives some kind of call a faster path.

use std::fmt;

/// A loop or a rule that the scheduler may take. `explain` shows those that a plan takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Choice(pub(crate) &'static str);

impl Choice {
    /// Its name, as `explain` shows it.
    pub fn name(self) -> &'static str {
        self.0
    }
}

impl fmt::Debug for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}
