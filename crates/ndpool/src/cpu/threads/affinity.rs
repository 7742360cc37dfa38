//! The cores that the process may use, which can be more than the calling thread's.
//!
//! With `OMP_PROC_BIND`, loading an OpenMP runtime (as importing PyTorch does) pins the main thread to one *place*,
//! usually a core, and every new thread inherits that. The runtime's places together are what the process had before.
//! So asking it undoes the pinning, and still respects `taskset` and `numactl`.

use std::num::NonZeroUsize;

/// The cores that our threads can run on, if the system tells.
pub(super) fn available_cores() -> Option<usize> {
    let own = || std::thread::available_parallelism().ok().map(NonZeroUsize::get);
    if !openmp_binds() {
        return own();
    }
    // In a thread of its own, so that the caller stays pinned.
    let unpinned = std::thread::Builder::new().spawn(move || {
        unpin();
        own()
    });
    unpinned.ok()?.join().ok()?
}

/// If this thread has inherited OpenMP's pinning, lets it run on all the cores of the process.
pub(super) fn unpin() {
    #[cfg(target_os = "linux")]
    if openmp_binds() {
        linux::unpin();
    }
}

/// Whether the environment asks OpenMP to pin threads. Unless it does, no other library's runtime is touched.
fn openmp_binds() -> bool {
    let variables = ["OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"];
    cfg!(target_os = "linux") && variables.iter().any(|name| std::env::var_os(name).is_some())
}

#[cfg(target_os = "linux")]
mod linux {
    use libc::{CPU_EQUAL, CPU_SET, CPU_SETSIZE, RTLD_LAZY, RTLD_NOLOAD, c_int, c_void, cpu_set_t};
    use std::ffi::{CStr, CString};
    use std::mem::{transmute, zeroed};

    pub fn unpin() {
        let mut own = set_of(&[]);
        // SAFETY: the size is that of the set, and 0 means the calling thread.
        unsafe { libc::sched_getaffinity(0, size_of::<cpu_set_t>(), &mut own) };
        // A thread with any other cores than the first place's was given them by someone else, on purpose.
        // SAFETY: this only compares the bits of two sets.
        let pinned_by =
            |places: &Vec<Vec<c_int>>| places.first().is_some_and(|first| unsafe { CPU_EQUAL(&set_of(first), &own) });
        // Several packages may each bring a runtime. Only the first to load saw all the cores.
        let cores =
            runtimes().iter().filter_map(|path| places(path)).filter(pinned_by).flatten().flatten().collect::<Vec<_>>();
        if !cores.is_empty() {
            // SAFETY: as above. If the system refuses, the thread stays as it is.
            unsafe { libc::sched_setaffinity(0, size_of::<cpu_set_t>(), &set_of(&cores)) };
        }
    }

    fn set_of(cores: &[c_int]) -> cpu_set_t {
        // SAFETY: a set is an array of bits, and only those inside it are set.
        unsafe {
            let mut set = zeroed();
            cores
                .iter()
                .filter(|core| (0..CPU_SETSIZE as c_int).contains(core))
                .for_each(|&core| CPU_SET(core as usize, &mut set));
            set
        }
    }

    /// The paths of the loaded OpenMP runtimes. Wheels rename theirs, as in `libgomp-a34b3233.so.1`.
    fn runtimes() -> Vec<CString> {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
        let paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
        let mut paths: Vec<&str> =
            paths.filter(|path| ["/libgomp", "/libomp", "/libiomp"].iter().any(|name| path.contains(name))).collect();
        paths.dedup();
        paths.into_iter().filter_map(|path| CString::new(path).ok()).collect()
    }

    /// The cores of each of a runtime's places.
    fn places(runtime: &CStr) -> Option<Vec<Vec<c_int>>> {
        type Count = unsafe extern "C" fn() -> c_int;
        type Len = unsafe extern "C" fn(c_int) -> c_int;
        type List = unsafe extern "C" fn(c_int, *mut c_int);
        // SAFETY: `RTLD_NOLOAD` loads nothing, and the handle is never closed, so the functions stay. They have these
        // signatures in OpenMP 4.5 and later, and each list has the length that the runtime gave for it.
        unsafe {
            let library =
                Some(libc::dlopen(runtime.as_ptr(), RTLD_LAZY | RTLD_NOLOAD)).filter(|handle| !handle.is_null())?;
            let symbol = |name: &CStr| libc::dlsym(library, name.as_ptr());
            let count = transmute::<*mut c_void, Option<Count>>(symbol(c"omp_get_num_places"))?;
            let len = transmute::<*mut c_void, Option<Len>>(symbol(c"omp_get_place_num_procs"))?;
            let list = transmute::<*mut c_void, Option<List>>(symbol(c"omp_get_place_proc_ids"))?;
            let cores = |place| {
                let mut cores = vec![0; len(place).max(0) as usize];
                list(place, cores.as_mut_ptr());
                cores
            };
            Some((0..count()).map(cores).collect())
        }
    }
}
