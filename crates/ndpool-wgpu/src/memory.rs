//! Buffers, and copies between them and the host.

use crate::error::{Error, Result, invalid};
use crate::gpu::{Gpu, LABEL};
use bytemuck::Pod;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use wgpu::{Buffer, BufferUsages};

/// Copies go in pieces of this many bytes, since drivers have little memory that the host can see.
const PIECE: usize = 1 << 26;

/// The bytes that hold so many cells. Bindings and copies go by whole words.
pub(crate) fn padded_bytes(cells: usize, size: usize) -> u64 {
    (cells as u64).saturating_mul(size as u64).saturating_add(3) & !3
}

/// Refuses a buffer that is too short, or was not made for `usage`.
pub(crate) fn check_buffer(name: &str, buffer: &Buffer, bytes: u64, usage: BufferUsages) -> Result<()> {
    if buffer.size() < bytes {
        return Err(invalid!("the buffer for the {name} has {} bytes, but needs {bytes}", buffer.size()));
    }
    if !buffer.usage().contains(usage) {
        return Err(invalid!("the buffer for the {name} has {:?}, but needs {usage:?}", buffer.usage()));
    }
    Ok(())
}

impl Gpu {
    /// A buffer of `len` zeros, which plans and copies can read and write.
    pub fn allocate<T: Pod>(&self, len: usize) -> Result<Buffer> {
        self.guard(|| self.storage(padded_bytes(len, size_of::<T>())))
    }

    /// Like [`allocate`](Self::allocate), with these cells in it.
    pub fn upload<T: Pod>(&self, cells: &[T]) -> Result<Buffer> {
        let buffer = self.allocate::<T>(cells.len())?;
        let (queue, bytes) = (&self.shared.queue, bytemuck::cast_slice::<T, u8>(cells));
        let (words, rest) = bytes.split_at(bytes.len() & !3);
        self.guard(|| {
            for (piece, start) in words.chunks(PIECE).zip((0..).step_by(PIECE)) {
                queue.write_buffer(&buffer, start, piece);
            }
            if !rest.is_empty() {
                queue.write_buffer(&buffer, words.len() as u64, &[rest, &[0; 3]].concat()[..4]);
            }
            Ok(())
        })?;
        Ok(buffer)
    }

    /// Waits for all that has been submitted, and reads the first `len` cells of a buffer that has `COPY_SRC`.
    pub fn download<T: Pod>(&self, buffer: &Buffer, len: usize) -> Result<Vec<T>> {
        let total = padded_bytes(len, size_of::<T>());
        check_buffer("download", buffer, total, BufferUsages::COPY_SRC)?;
        let mut cells = Vec::new();
        cells.try_reserve_exact(len).map_err(|_| ndpool::Error::OutOfMemory(total.into()))?;
        cells.resize(len, T::zeroed());
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        let staging = self.guard(|| self.buffer(total.min(PIECE as u64), usage))?;
        let pieces = bytemuck::cast_slice_mut::<T, u8>(&mut cells).chunks_mut(PIECE);
        for (piece, start) in pieces.zip((0..).step_by(PIECE)) {
            self.submit(|encoder| {
                encoder.copy_buffer_to_buffer(buffer, start, &staging, 0, padded_bytes(piece.len(), 1));
                Ok(())
            })?;
            self.guard(|| self.read(&staging, piece))?;
        }
        Ok(cells)
    }

    fn read(&self, staging: &Buffer, bytes: &mut [u8]) -> Result<()> {
        let (sender, mapped) = mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |result| sender.send(result).unwrap_or(()));
        // `poll` panics if the driver reports a loss while it waits.
        let waited = catch_unwind(AssertUnwindSafe(|| self.device().poll(wgpu::PollType::wait_indefinitely())));
        if !matches!(waited, Ok(Ok(_))) || !matches!(mapped.recv(), Ok(Ok(()))) {
            return Err(Error::Lost);
        }
        bytes.copy_from_slice(&staging.get_mapped_range(..).map_err(|_| Error::Lost)?[..bytes.len()]);
        staging.unmap();
        Ok(())
    }

    pub(crate) fn storage(&self, bytes: u64) -> Result<Buffer> {
        self.buffer(bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    }

    fn buffer(&self, size: u64, usage: BufferUsages) -> Result<Buffer> {
        let most = self.shared.limits.max_buffer_size;
        if size > most {
            return Err(Error::OutOfMemory(format!("{size} bytes are needed in one buffer, which can have {most}")));
        }
        let descriptor = wgpu::BufferDescriptor { label: LABEL, size, usage, mapped_at_creation: false };
        Ok(self.device().create_buffer(&descriptor))
    }
}
