//! Large vectors, and hints to the processor's cache.

use cuzk_core::{Error, Result};

/// Asks the processor to bring `value` into its cache.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(crate) fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..size_of::<T>()).step_by(64).chain([size_of::<T>() - 1]) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        let line = std::ptr::from_ref(value).cast::<i8>().wrapping_add(offset);
        // SAFETY: every x86-64 processor has SSE, and a prefetch cannot fault.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line) };
    }
}

/// An empty list with room for `count` items, or an error where `Vec` would abort.
pub(crate) fn with_room_for<T>(count: usize) -> Result<Vec<T>> {
    let mib = count.saturating_mul(size_of::<T>()).div_ceil(1 << 20);
    let mut items = Vec::new();
    let refusal = |_| Error::OutOfHostMemory(format!("allocating {mib} MiB"));
    items.try_reserve_exact(count).map_err(refusal)?;
    cuzk_core::reserve_huge(&mut items, count);
    Ok(items)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_larger_than_the_address_space_is_a_lack_of_host_memory() {
        let refusal = with_room_for::<[u8; 128]>(1 << 55).unwrap_err();
        assert!(
            matches!(refusal, Error::OutOfHostMemory(size) if size.contains(&(1u64 << 42).to_string()))
        );
    }
}
