// The scalar field, beyond what the driver supplies.

// A vector may be too large for one buffer, so it comes as two and the index where they meet.
#define VECTOR(name) GLOBAL fr *name##_lower, GLOBAL fr *name##_upper, uint name##_split
#define AT(name, index) (*element(name##_lower, name##_upper, name##_split, index))

INLINE GLOBAL fr *element(GLOBAL fr *lower, GLOBAL fr *upper, uint split, uint index) {
    return index < split ? lower + index : upper + (index - split);
}

INLINE fr fr_zero() {
    const fr zero = {{0}};
    return zero;
}

INLINE fr fr_neg(fr a) { return fr_sub(fr_zero(), a); }

// a^(r - 2). The exponent's two low limbs differ from the modulus's, by the borrow.
OUTLINED fr fr_invert(fr a) {
    uint exponent[FR_LIMBS] = FR_MODULUS;
    exponent[0] -= 2;
    exponent[1] -= 1;
    fr power = {FR_ONE};
    ROLLED for (uint bit = 0; bit < 32 * FR_LIMBS; bit++) {
        if (exponent[bit / 32] >> (bit % 32) & 1) power = fr_mul(power, a);
        a = fr_mul(a, a);
    }
    return power;
}

// The field that probe.h tests in this unit.
typedef fr fe;
#define fe_add fr_add
#define fe_sub fr_sub
#define fe_neg fr_neg
#define fe_mul fr_mul
#define fe_square fr_square
#define fe_invert fr_invert
#define fe_mul_sub(a, b, c, d) fr_sub(fr_mul(a, b), fr_mul(c, d))
