//! Buffers whose results were dropped, kept for the next results. A new one would be allocated and filled with zeros.

use crate::error::Result;
use crate::gpu::{Gpu, lock};
use wgpu::Buffer;

/// The most bytes that are kept. The oldest buffers go first.
const KEPT_BYTES: u64 = 512 << 20;
const KEPT_BUFFERS: usize = 256;

/// A buffer with room for so many bytes, which may hold anything.
pub fn reuse(gpu: &Gpu, bytes: usize) -> Result<Buffer> {
    let mut spares = lock(&gpu.shared.spares);
    if let Some(place) = spares.iter().rposition(|spare| spare.size() == crate::memory::padded_bytes(bytes, 1)) {
        return Ok(spares.remove(place));
    }
    drop(spares);
    gpu.allocate::<u8>(bytes)
}

/// Takes back a buffer of this GPU's making. All that uses it must have been submitted, but need not be done.
pub fn recycle(gpu: &Gpu, buffer: Buffer) {
    let mut spares = lock(&gpu.shared.spares);
    spares.push(buffer);
    while spares.len() > KEPT_BUFFERS || spares.iter().map(Buffer::size).sum::<u64>() > KEPT_BYTES {
        spares.remove(0);
    }
}
