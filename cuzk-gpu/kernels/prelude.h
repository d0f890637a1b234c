// What every unit starts with: the field types and their constants.
//
// The kernels are written in the C that both nvcc and OpenCL 1.2 accept. Before this file a
// driver defines its dialect: uint, ulong, slong, KERNEL, INLINE, OUTLINED, GLOBAL, LOCAL, SHARED,
// BARRIER, PREFETCH, OFFSET, SHIFT, GROUP_SIZE, CURVE_GROUP_SIZE, LOCAL_KIB, TENSOR_CORES,
// HIDDEN_MINUS_ONE, the thread indices, the atomics and the bit functions. After it, the driver
// defines, for fully reduced Montgomery residues:
//
//   fr_add, fr_sub, fr_mul, fr_square, fr_to_integer
//   fr_mul_stored (a * b, given b / 2^128 and b, whose residues add up to less than the modulus)
//   fr_mul_limb (a * b / 2^32, for an integer b below 2^31)
//   fp_add, fp_sub, fp_mul, fp_square, fp_mul_add (a * b + c * d)
//   fp_mul_loose, fp_square_loose, fp_tighten
//
// A loose residue may be up to twice the modulus, which saves a product its last subtraction, and
// fp_tighten reduces it. It can be a factor of any product in Fp. It can also be the first
// argument of fp_sub, whose result is then loose.
//
// It also defines fr_sum, a sum of products that starts as {0} and is reduced once, at the end:
//
//   fr_sum_add (adds a * b; up to seven times), then fr_sum_reduce (the sum / R, plus an addend)
//   fr_sum_add_small (adds a * b, for an integer b below 2^48; up to twelve times),
//     then fr_sum_reduce_small (the sum / 2^64)
//   fr_add_loose (a + b unreduced, which can be a factor of fr_sum_add, or the addend)
//   fr_fourth_power_loose (which can be such a factor too, or the second of fr_mul)

// A kernel's parameter that the host gives as a `bool`.
typedef uint flag;

#define FR_LIMBS 8
#define FP_LIMBS 12

// Least significant limb first, and so the same bytes as blst's.
typedef struct __attribute__((aligned(16))) { uint limb[FR_LIMBS]; } fr;
typedef struct __attribute__((aligned(16))) { uint limb[FP_LIMBS]; } fp;

// ONE is R = 2^(32 * limbs), reduced. FP_FACTOR is -1 / p, modulo 2^32.
#define FR_MODULUS \
    {0x00000001, 0xffffffff, 0xfffe5bfe, 0x53bda402, \
     0x09a1d805, 0x3339d808, 0x299d7d48, 0x73eda753}
#define FR_ONE \
    {0xfffffffe, 0x00000001, 0x00034802, 0x5884b7fa, \
     0xecbc4ff5, 0x998c4fef, 0xacc5056f, 0x1824b159}

#define FP_MODULUS \
    {0xffffaaab, 0xb9feffff, 0xb153ffff, 0x1eabfffe, 0xf6b0f624, 0x6730d2a0, \
     0xf38512bf, 0x64774b84, 0x434bacd7, 0x4b1ba7b6, 0x397fe69a, 0x1a0111ea}
#define FP_ONE \
    {0x0002fffd, 0x76090000, 0xc40c0002, 0xebf4000b, 0x53c758ba, 0x5f489857, \
     0x70525745, 0x77ce5853, 0xa256ec6d, 0x5c071a97, 0xfa80e493, 0x15f65ec3}
#define FP_R_SQUARED \
    {0x1c341746, 0xf4df1f34, 0x09d104f1, 0x0a76e6a6, 0x4c95b6d5, 0x8de5476c, \
     0x939d83c0, 0x67eb88a9, 0xb519952d, 0x9a793e85, 0x92cae3aa, 0x11988fe5}
#define FP_FACTOR 0xfffcfffdu

#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
