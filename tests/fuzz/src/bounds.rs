//! What no input may cause: a panic that is caught, a great deal of memory, or a long time.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Once;

use rustix::time::{ClockId, clock_gettime};

/// Asked for, whether or not it is touched. Inputs have at most 16 KiB.
const MEMORY_BYTES: isize = 64 << 20;
/// libFuzzer's own limit is by the wall clock, which says little on a busy machine.
const PROCESSOR_SECONDS: i64 = 5;

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
    static PANICKED: Cell<bool> = const { Cell::new(false) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(bytes: isize) {
    HELD.set(HELD.get() + bytes);
    PEAK.set(PEAK.get().max(HELD.get()));
}

// SAFETY: each call goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size().cast_signed());
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size().cast_signed());
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size.cast_signed() - layout.size().cast_signed());
        unsafe { System.realloc(memory, layout, size) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        count(-layout.size().cast_signed());
        unsafe { System.dealloc(memory, layout) }
    }
}

pub fn within(work: impl FnOnce()) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICKED.set(true);
            earlier(panic);
        }));
    });
    let (held, began) = (HELD.get(), clock_gettime(ClockId::ThreadCPUTime));
    PEAK.set(held);
    PANICKED.set(false);
    work();
    assert!(!PANICKED.get(), "a panic was caught");
    assert!(PEAK.get() - held <= MEMORY_BYTES, "it took {} bytes", PEAK.get() - held);
    let seconds = clock_gettime(ClockId::ThreadCPUTime).tv_sec - began.tv_sec;
    assert!(seconds <= PROCESSOR_SECONDS, "it took {seconds} s");
}
