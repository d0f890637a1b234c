// The shared kernels' dialect, for OpenCL C 1.2. The host defines the two group sizes, and
// TENSOR_CORES.

typedef long slong;

#define KERNEL __kernel
#define BOUNDED_KERNEL(threads, groups) __kernel __attribute__((reqd_work_group_size(threads, 1, 1)))
#define INLINE static inline __attribute__((always_inline))
#define OUTLINED static __attribute__((noinline))
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define PREFETCH(object)

// A kernel takes an offset for each of its pointers, after its other arguments.
#define OFFSET(pointer) , ulong pointer##_offset
#define SHIFT(pointer) pointer = (GLOBAL void *)((GLOBAL char *)pointer + pointer##_offset);

// What every device gives a group.
#define LOCAL_KIB 32

#define local_id() ((uint)get_local_id(0))
#define group_id() ((uint)get_group_id(0))
#define global_id() ((uint)get_global_id(0))

#define HIDDEN_MINUS_ONE (get_work_dim() - 2)

#define count_bits(word) ((uint)popcount(word))

INLINE uint reverse_bits(uint word) {
    word = (word & 0x55555555) << 1 | (word >> 1 & 0x55555555);
    word = (word & 0x33333333) << 2 | (word >> 2 & 0x33333333);
    word = (word & 0x0f0f0f0f) << 4 | (word >> 4 & 0x0f0f0f0f);
    word = (word & 0x00ff00ff) << 8 | (word >> 8 & 0x00ff00ff);
    // With shifts here too, LLVM would emit its bit reversal, which Oclgrind cannot run.
    return rotate(word, 16u);
}
