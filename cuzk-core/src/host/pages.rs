//! Takes and gives back pages of host memory. For a vector of gigabytes, taking fresh pages costs
//! more than the copying.

#![allow(unsafe_code)]

use rayon::prelude::*;

/// Reserves room for `additional` items, in huge pages where the system has them.
pub fn reserve_huge<T>(vector: &mut Vec<T>, additional: usize) {
    vector.reserve(additional);
    #[cfg(target_os = "linux")]
    {
        use rustix::mm::{Advice, madvise};
        const HUGE_PAGE: usize = 2 << 20;
        let spare = vector.spare_capacity_mut().as_mut_ptr_range();
        let start = spare.start.map_addr(|address| address.next_multiple_of(HUGE_PAGE));
        let bytes = spare.end.addr().saturating_sub(start.addr()) / HUGE_PAGE * HUGE_PAGE;
        if bytes > 0 {
            // SAFETY: the range lies within the vector's allocation, and this advice changes
            // how pages are backed but never what they hold. A refusal only costs time.
            let _ = unsafe { madvise(start.cast(), bytes, Advice::LinuxHugepage) };
        }
    }
}

/// Returns freed pages to the system. glibc keeps those in the middle of each thread's heap.
pub fn give_back() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches only memory that is free, under the allocator's own locks.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Appends `pieces` in order, each on its own thread.
pub(crate) fn extend_in_parallel<T: Copy + Send + Sync>(vector: &mut Vec<T>, pieces: &[&[T]]) {
    let added = pieces.iter().map(|piece| piece.len()).sum();
    vector.reserve(added);
    let mut rest = vector.spare_capacity_mut();
    let place = |piece: &&[T]| rest.split_off_mut(..piece.len()).expect("room was reserved");
    let places: Vec<_> = pieces.iter().map(place).collect();
    places.into_par_iter().zip(pieces).for_each(|(place, piece)| {
        place.write_copy_of_slice(piece);
    });
    // SAFETY: the places are the first `added` spare slots, and each has just been written.
    unsafe { vector.set_len(vector.len() + added) };
}
