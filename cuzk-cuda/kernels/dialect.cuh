// The shared kernels' dialect, for nvcc.

typedef unsigned int uint;
#define ulong unsigned long long
typedef long long slong;

#define KERNEL extern "C" __global__
#define BOUNDED_KERNEL(threads, groups) KERNEL __launch_bounds__(threads, groups)
#define INLINE static __device__ __forceinline__
#define OUTLINED static __device__ __noinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define BARRIER() __syncthreads()
#define OFFSET(pointer)
#define SHIFT(pointer)

// As in driver.rs.
#define GROUP_SIZE 256
#define CURVE_GROUP_SIZE 128

// What a group may have without asking.
#define LOCAL_KIB 48

INLINE uint local_id() { return threadIdx.x; }
INLINE uint group_id() { return blockIdx.x; }
INLINE uint global_id() { return blockIdx.x * blockDim.x + threadIdx.x; }

#define atomic_add atomicAdd
#define atomic_max atomicMax
#define count_bits __popcll
#define reverse_bits __brev

// Starts fetching the first and last lines of an object.
template <typename T> INLINE void PREFETCH(const T *object) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(object));
    asm volatile("prefetch.global.L2 [%0];" ::"l"((const char *)(object + 1) - 1));
}

// The host could change this, so the compiler cannot fold it.
__constant__ uint HIDDEN_MINUS_ONE = 0xffffffff;

// Turing's tensor cores lack the shape that tensor.h uses.
#if __CUDA_ARCH__ >= 800
#define TENSOR_CORES 1
#else
#define TENSOR_CORES 0
#endif
