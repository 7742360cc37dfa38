//! Cells in main memory.
//!
//! Allocators hand large blocks back to the system, and faulting their pages in again costs more than pooling them.
//! Training asks for the same sizes step after step, so the last few blocks that were freed are kept for reuse.

use crate::backend::Storage;
use crate::{Cell, Tensor};
use ndpool::{Error, Result};
use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Allocators reuse smaller blocks than this themselves.
const MIN_SPARE_BYTES: usize = 128 << 10;
const MAX_SPARE_BYTES: usize = 256 << 20;
const MAX_SPARES: usize = 32;

/// A `Block` of some type.
pub(crate) type Cells = Arc<dyn Any + Send + Sync>;

struct Block<T: Cell>(Vec<T>);

/// An empty `Vec` of some type.
struct Spare {
    bytes: usize,
    vector: Box<dyn Any + Send>,
}

/// The oldest is first.
fn spares() -> MutexGuard<'static, Vec<Spare>> {
    static SPARES: Mutex<Vec<Spare>> = Mutex::new(Vec::new());
    SPARES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T: Cell> Drop for Block<T> {
    fn drop(&mut self) {
        let bytes = self.0.capacity() * size_of::<T>();
        if (MIN_SPARE_BYTES..=MAX_SPARE_BYTES).contains(&bytes) {
            self.0.clear();
            let mut spares = spares();
            spares.push(Spare { bytes, vector: Box::new(std::mem::take(&mut self.0)) });
            while spares.len() > MAX_SPARES || spares.iter().map(|spare| spare.bytes).sum::<usize>() > MAX_SPARE_BYTES {
                spares.remove(0);
            }
        }
    }
}

/// An empty vector with room for `len` cells.
pub(crate) fn allocate<T: Cell>(len: usize) -> Result<Vec<T>> {
    let bytes = len as u128 * size_of::<T>() as u128;
    let reused = || {
        let mut spares = spares();
        let place = spares.iter().rposition(|spare| spare.bytes as u128 == bytes && spare.vector.is::<Vec<T>>())?;
        spares.remove(place).vector.downcast::<Vec<T>>().ok().map(|vector| *vector)
    };
    let mut cells = (bytes >= MIN_SPARE_BYTES as u128).then(reused).flatten().unwrap_or_default();
    cells.try_reserve_exact(len).map_err(|_| Error::OutOfMemory(bytes))?;
    Ok(cells)
}

pub(crate) fn store<T: Cell>(cells: Vec<T>) -> Storage {
    Storage::Cpu(Arc::new(Block(cells)))
}

/// The cells of a tensor that is on the CPU, and of type `T`.
pub(crate) fn cells<T: Cell>(tensor: &Tensor) -> &[T] {
    let block = match tensor.storage() {
        Storage::Cpu(cells) => cells.downcast_ref::<Block<T>>(),
        #[cfg(feature = "gpu")]
        Storage::Gpu(_) => None,
    };
    &block.expect("the tensor's device and type have been checked").0
}

/// Tests that free large blocks take turns.
#[cfg(test)]
pub(crate) static SPARES_IN_TESTS: Mutex<()> = Mutex::new(());

#[test]
fn spares_are_reused_and_bounded() {
    let _turn = SPARES_IN_TESTS.lock();
    spares().clear();
    let len = MIN_SPARE_BYTES + 1;
    let block = allocate::<f32>(len).unwrap();
    let start = block.as_ptr();
    drop(store(block));
    assert_eq!(spares().len(), 1);
    let again = allocate::<f32>(len).unwrap();
    assert_eq!(again.as_ptr(), start);
    assert_eq!(spares().len(), 0);

    for (blocks, bytes, kept) in [(MAX_SPARES + 5, MIN_SPARE_BYTES, MAX_SPARES), (3, MAX_SPARE_BYTES / 2, 2)] {
        (0..blocks).for_each(|_| drop(store(Vec::<f32>::with_capacity(bytes / 4))));
        assert_eq!(spares().len(), kept);
    }
}
