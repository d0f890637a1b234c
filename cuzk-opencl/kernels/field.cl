// The portable field arithmetic. The host puts the text of each included file in its place.

// A CPU's compiler takes minutes over inlined products, and gains nothing by them.
#ifdef ON_GPU
#define PRODUCT INLINE
#else
#define PRODUCT OUTLINED
#endif

#define FIELD fr
#define NAMED(name) fr_##name
#define LIMBS FR_LIMBS
#define MODULUS FR_MODULUS
// The scalar modulus is 1 modulo 2^32, so its factor is -1.
#define FACTOR 0xffffffffu
#define DIGIT_BITS 29
#include "montgomery.cl"
#include "sum.cl"

INLINE fr fr_square(fr a) { return fr_mul(a, a); }

INLINE fr fr_fourth_power_loose(fr a) { return fr_square(fr_square(a)); }

INLINE fr fr_mul_stored(fr a, fr shifted_b, fr b) { return fr_mul(a, b); }

INLINE fr fr_mul_limb(fr a, uint b) {
    fr shifted = {{0}};
    shifted.limb[FR_LIMBS - 1] = b;
    return fr_mul(a, shifted);
}

INLINE fr fr_to_integer(fr a) {
    const fr unit = {{1}};
    return fr_mul(a, unit);
}

#define FIELD fp
#define NAMED(name) fp_##name
#define LIMBS FP_LIMBS
#define MODULUS FP_MODULUS
#define FACTOR FP_FACTOR
#define DIGIT_BITS 30
#include "montgomery.cl"

PRODUCT fp fp_square(fp a) { return fp_products(a, a, a, a, true, false); }

// One reduction serves both products, since 2p^2 is below Rp.
PRODUCT fp fp_mul_add(fp a, fp b, fp c, fp d) { return fp_products(a, b, c, d, false, true); }

// Nothing is left loose here.
#define fp_mul_loose fp_mul
#define fp_square_loose fp_square
INLINE fp fp_tighten(fp a) { return a; }
