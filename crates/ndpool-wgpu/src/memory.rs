//! Buffers, and copies between them and the host.

use crate::error::{Error, Result, invalid};
use crate::gpu::{Gpu, LABEL, lock};
use crate::watch::Watch;
use bytemuck::Pod;
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use wgpu::{Buffer, BufferUsages};

/// Copies go in pieces of this many bytes, since drivers have little memory that the host can see.
const PIECE: usize = 1 << 24;
/// Uploads wait for the next submission until this many bytes have been allocated since the last.
const UNSUBMITTED: u64 = 1 << 20;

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
        let allocate = || self.guard(|| self.storage(padded_bytes(len, size_of::<T>())));
        match allocate() {
            Err(Error::OutOfMemory(_)) => {
                // Spare buffers and work in flight may be what holds the memory.
                lock(&self.shared.spares).clear();
                self.guard(|| self.enqueue(None).and_then(|()| self.wait(None)))?;
                allocate()
            }
            result => result,
        }
    }

    /// Like [`allocate`](Self::allocate), with these cells in it.
    pub fn upload<T: Pod>(&self, cells: &[T]) -> Result<Buffer> {
        let buffer = self.allocate::<T>(cells.len())?;
        let bytes = bytemuck::cast_slice::<T, u8>(cells);
        let (words, rest) = bytes.split_at(bytes.len() & !3);
        for (piece, start) in words.chunks(PIECE).zip((0..).step_by(PIECE)) {
            self.write(&buffer, start, piece)?;
        }
        if !rest.is_empty() {
            self.write(&buffer, words.len() as u64, &[rest, &[0; 3]].concat()[..4])?;
        }
        if bytes.len() > PIECE {
            self.guard(|| self.wait(None))?;
        }
        Ok(buffer)
    }

    /// The bytes are staged in memory of their own, until their copy has been submitted and is done.
    fn write(&self, buffer: &Buffer, start: u64, bytes: &[u8]) -> Result<()> {
        self.guard(|| {
            self.queue().write_buffer(buffer, start, bytes);
            match (self.note_allocation(bytes.len() as u64), &self.shared.watch) {
                (_, Some(watch)) => self.submit(|encoder| {
                    watch.follow_writes(encoder);
                    Ok(())
                }),
                (UNSUBMITTED.., None) => self.enqueue(None),
                _ => Ok(()),
            }
        })
    }

    /// Returns the bytes that were allocated since the last submission. Each allocation takes at least a page.
    fn note_allocation(&self, bytes: u64) -> u64 {
        let mut backlog = lock(&self.shared.backlog);
        backlog.allocated += bytes.max(4096);
        backlog.allocated
    }

    /// Waits for all that has been submitted, and reads the first `len` cells of a buffer that has `COPY_SRC`.
    ///
    /// It is an error if an unpooling has met an index outside its result since the last download, of any buffer.
    pub fn download<T: Pod>(&self, buffer: &Buffer, len: usize) -> Result<Vec<T>> {
        let cells = self.copy_to_host(buffer, len)?;
        if let Some(strayed) = self.shared.strayed.get()
            && self.copy_to_host::<u32>(strayed, 1)? != [0]
        {
            self.write(strayed, 0, &[0; 4])?;
            return Err(invalid!("an unpooling has met an index outside its result: Plan::check_indices tells which"));
        }
        Ok(cells)
    }

    pub(crate) fn copy_to_host<T: Pod>(&self, buffer: &Buffer, len: usize) -> Result<Vec<T>> {
        let total = padded_bytes(len, size_of::<T>());
        check_buffer("download", buffer, total, BufferUsages::COPY_SRC)?;
        let mut cells = Vec::new();
        cells.try_reserve_exact(len).map_err(|_| ndpool::Error::OutOfMemory(total.into()))?;
        cells.resize(len, T::zeroed());
        let usage = BufferUsages::MAP_READ | BufferUsages::COPY_DST;
        let staging = self.guard(|| self.buffer(total.min(PIECE as u64), usage))?;
        let pieces = bytemuck::cast_slice_mut::<T, u8>(&mut cells).chunks_mut(PIECE);
        for (piece, start) in pieces.zip((0..).step_by(PIECE)) {
            let with_copy = |watch| self.guard(|| self.buffer(8, usage)).map(|copy| (watch, copy));
            let counts: Option<(&Watch, Buffer)> = self.shared.watch.as_ref().map(with_copy).transpose()?;
            self.submit(|encoder| {
                encoder.copy_buffer_to_buffer(buffer, start, &staging, 0, padded_bytes(piece.len(), 1));
                counts.iter().for_each(|(watch, copy)| encoder.copy_buffer_to_buffer(&watch.counts, 0, copy, 0, None));
                Ok(())
            })?;
            self.guard(|| {
                if let Some((_, copy)) = &counts {
                    let mut words = [0; 2];
                    self.read(copy, bytemuck::bytes_of_mut(&mut words))?;
                    self.shared.failed.fetch_or(!Watch::is_sound(words), Ordering::Relaxed);
                }
                self.read(&staging, piece)
            })?;
        }
        Ok(cells)
    }

    fn read(&self, staging: &Buffer, bytes: &mut [u8]) -> Result<()> {
        let (sender, mapped) = mpsc::channel();
        staging.map_async(wgpu::MapMode::Read, .., move |result| sender.send(result).unwrap_or(()));
        self.wait(None)?;
        if !matches!(mapped.recv(), Ok(Ok(()))) {
            return Err(Error::Lost);
        }
        bytes.copy_from_slice(&staging.get_mapped_range(..).map_err(|_| Error::Lost)?[..bytes.len()]);
        staging.unmap();
        Ok(())
    }

    fn storage(&self, bytes: u64) -> Result<Buffer> {
        self.buffer(bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST)
    }

    fn buffer(&self, size: u64, usage: BufferUsages) -> Result<Buffer> {
        let most = self.shared.limits.max_buffer_size;
        if size > most {
            return Err(Error::OutOfMemory(format!("{size} bytes are needed in one buffer, which can have {most}")));
        }
        self.note_allocation(size);
        let descriptor = wgpu::BufferDescriptor { label: LABEL, size, usage, mapped_at_creation: false };
        Ok(self.device().create_buffer(&descriptor))
    }
}
