//! Keeps an idle process small.

/// Call it before any thread is started.
pub fn configure() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set parameters of the allocator.
    unsafe {
        // Otherwise each thread has a heap of its own, which keeps what its busiest moment needed.
        libc::mallopt(libc::M_ARENA_MAX, 2);
        // Otherwise the threshold rises, and sled's tables of zeros come from the heap and take real pages.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 * 1024);
    }
}

/// Returns freed pages to the kernel.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
