//! How the CPU gets a tensor's cells without the GPU.
//!
//! The GPU works asynchronously, so a loss shows only when a result is read, and by then its operands are gone
//! too. So each tensor remembers how it was made, back to cells in main memory: its *roots*.

use crate::Tensor;
use ndpool::Result;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// A history is too long to keep past this many operations or roots. That of a parameter never ends.
const MAX_STEPS: usize = 64;
/// Its roots may have this many bytes, beside those of a few like the largest.
const SPARE_BYTES: usize = 128 << 20;
const LARGE_ROOTS: usize = 2;
/// A tensor above this size is allowed twice all that, so that it is parameters that are copied, and not what is
/// computed from them.
const SMALL_BYTES: usize = 1 << 20;

/// An operation on the CPU, which may have several results.
pub(super) type Recompute = Arc<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync>;

/// A backup, and the shape to give its cells if they are a tensor's.
pub(super) type Operand = (Arc<Backup>, Option<Vec<usize>>);

pub(super) struct Backup {
    state: Mutex<State>,
    depth: usize,
    /// The bytes of each root, by its address.
    roots: BTreeMap<usize, usize>,
}

enum State {
    Held(Tensor),
    /// The result of this number.
    Derived(Recompute, Vec<Operand>, usize),
}

impl Backup {
    /// `tensor` is on the CPU.
    pub fn held(tensor: Tensor) -> Arc<Self> {
        let bytes = tensor.len() * tensor.dtype().raw().size();
        Arc::new_cyclic(|own: &Weak<Self>| Self {
            state: Mutex::new(State::Held(tensor)),
            depth: 0,
            roots: BTreeMap::from([(own.as_ptr().addr(), bytes)]),
        })
    }

    pub fn derived(recompute: Recompute, operands: Vec<Operand>, result: usize) -> Arc<Self> {
        let backups = || operands.iter().map(|(backup, _)| backup);
        let depth = 1 + backups().map(|backup| backup.depth).max().unwrap_or(0);
        let roots = backups().flat_map(|backup| backup.roots.clone()).collect();
        Arc::new(Self { state: Mutex::new(State::Derived(recompute, operands, result)), depth, roots })
    }

    /// Whether it is time for a tensor of this size to start again from a copy of its cells.
    pub fn is_heavy(&self, own_bytes: usize) -> bool {
        let (bytes, largest) = (self.roots.values().sum::<usize>(), self.roots.values().max().unwrap_or(&0));
        let times = if own_bytes > SMALL_BYTES { 2 } else { 1 };
        self.depth.max(self.roots.len()) > times * MAX_STEPS || bytes > times * (SPARE_BYTES + LARGE_ROOTS * largest)
    }

    pub fn is_root(&self) -> bool {
        self.depth == 0
    }

    /// The cells, on the CPU. They are kept, so that what many tensors came from is computed once.
    pub fn restore(&self, shape: Option<&[usize]>) -> Result<Tensor> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let tensor = match &*state {
            State::Held(tensor) => tensor.clone(),
            State::Derived(recompute, operands, result) => {
                let operands = operands.iter().map(|(backup, shape)| backup.restore(shape.as_deref()));
                recompute(&operands.collect::<Result<Vec<_>>>()?)?.swap_remove(*result)
            }
        };
        *state = State::Held(tensor.clone());
        shape.map_or(Ok(tensor.clone()), |shape| tensor.reshape(shape))
    }
}

#[test]
fn a_history_grows_heavy_with_its_length_and_its_roots() {
    let _turn = crate::backend::cpu::memory::SPARES_IN_TESTS.lock();
    const BATCH: usize = 64 << 20;
    let root = |bytes: usize| Backup::held(Tensor::from_vec(vec![0f32; bytes / 4], &[bytes / 4]).unwrap());
    for (why, bytes, fresh, own_bytes, steps) in [
        ("one large root, used again and again", BATCH, false, 4, MAX_STEPS + 1),
        ("a new batch in each step", BATCH, true, 4, 4),
        ("a large tensor waits longer", BATCH, true, BATCH, 8),
        ("many small roots", 4, true, 4, MAX_STEPS),
    ] {
        let first = root(bytes);
        let step = |last: &Arc<Backup>| {
            let operands = vec![(last.clone(), None), (if fresh { root(bytes) } else { first.clone() }, None)];
            Some(Backup::derived(Arc::new(|tensors| Ok(tensors.to_vec())), operands, 0))
        };
        let mut history = std::iter::successors(Some(first.clone()), step);
        assert_eq!(history.position(|last| last.is_heavy(own_bytes)), Some(steps), "{why}");
    }
}
