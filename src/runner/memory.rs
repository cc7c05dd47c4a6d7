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

/// Where huge pages are the default, the kernel would fill in sled's sparse tables of zeros, and map the program 2 MiB
/// at a time. Children inherit this, so a runner turns them on again for its jobs.
pub fn allow_huge_pages(allowed: bool) {
    let _ = rustix::thread::disable_transparent_huge_pages(!allowed);
}

/// Returns freed pages to the kernel.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Lets go of the program's own pages. Most were needed only to start, or were mapped beside one that was, and the
/// kernel can then reclaim them first. One that is needed again costs a minor fault.
pub fn release_code() {
    unsafe extern "C" fn release(
        object: *mut libc::dl_phdr_info,
        _: usize,
        _: *mut libc::c_void,
    ) -> libc::c_int {
        // SAFETY: the loader describes an object that it has mapped. A segment that is never written is only a view of
        // its file, so dropping its pages changes nothing that the program can see.
        unsafe {
            let (object, page) = (&*object, rustix::param::page_size());
            let segments = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
            for segment in
                segments.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0)
            {
                let start = (object.dlpi_addr + segment.p_vaddr) as usize;
                let (start, end) =
                    (start.next_multiple_of(page), (start + segment.p_filesz as usize) / page * page);
                libc::madvise(start as *mut libc::c_void, end.saturating_sub(start), libc::MADV_DONTNEED);
            }
        }
        // The first object is the program, and libraries share their pages with other processes.
        1
    }
    // SAFETY: the callback is as above, and takes no data.
    unsafe { libc::dl_iterate_phdr(Some(release), std::ptr::null_mut()) };
}
