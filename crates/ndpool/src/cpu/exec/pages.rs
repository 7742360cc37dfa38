//! Makes the first write to a large new array cheap.

use crate::cpu::schedule::Machine;

impl Machine {
    /// Asks for huge pages under an output that was just allocated, as NumPy does for its own arrays. Faulting in small
    /// ones takes longer than pooling does.
    pub fn advise_huge_pages(&self, start: *mut u8, bytes: usize) {
        if bytes >= self.tuning.memory.freshly_mapped {
            ask_for_huge_pages(start, bytes);
        }
    }

    /// The same for a list that lives as long as one run.
    pub(crate) fn advise_huge_pages_for<T>(&self, list: &mut [T]) {
        if size_of_val(list) >= self.tuning.memory.freshly_listed {
            ask_for_huge_pages(list.as_mut_ptr().cast(), size_of_val(list));
        }
    }
}

fn ask_for_huge_pages(start: *mut u8, bytes: usize) {
    // A multiple of every size of page.
    const ALIGNMENT: usize = 1 << 16;
    let skipped = start.addr().wrapping_neg() % ALIGNMENT;
    let _start = start.wrapping_add(skipped);
    let _bytes = bytes.saturating_sub(skipped) / ALIGNMENT * ALIGNMENT;
    // SAFETY: this advice changes no contents, and it does no harm if it is refused.
    #[cfg(target_os = "linux")]
    unsafe {
        libc::madvise(_start.cast(), _bytes, libc::MADV_HUGEPAGE)
    };
}
