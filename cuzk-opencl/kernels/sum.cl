// Sums of products of scalars, reduced once. They are in the digits of montgomery.cl, and a column
// has room for the 63 products that seven terms give it.

#define SUM_DIGITS 9
#define SUM_DIGIT_BITS 29
#define SUM_DIGIT_MASK ((1u << SUM_DIGIT_BITS) - 1)

typedef struct { ulong columns[2 * SUM_DIGITS]; } fr_sum;

INLINE fr fr_add_loose(fr a, fr b) { return fr_add_masked(a, b, ~0u); }

// Nine digits have five bits more than R, so the factors are shifted up by that much between them.
PRODUCT void fr_sum_add(fr_sum *sum, fr a, fr b) {
    uint x[SUM_DIGITS], y[SUM_DIGITS];
    fr_to_digits(x, a, 2);
    fr_to_digits(y, b, 3);
    UNROLLED for (int i = 0; i < SUM_DIGITS; i++) {
        UNROLLED for (int j = 0; j < SUM_DIGITS; j++) sum->columns[i + j] += (ulong)x[j] * y[i];
    }
}

// The factor has three digits that are not zero, so twelve terms fit.
INLINE void fr_sum_add_small(fr_sum *sum, fr a, ulong b, bool two_limbs) {
    fr shifted = {{0}};
    shifted.limb[FR_LIMBS - 2] = (uint)b;
    shifted.limb[FR_LIMBS - 1] = two_limbs ? (uint)(b >> 32) : 0;
    fr_sum_add(sum, a, shifted);
}

INLINE void carry_column(ulong *column) {
    column[1] += column[0] >> SUM_DIGIT_BITS;
    column[0] &= SUM_DIGIT_MASK;
}

PRODUCT fr fr_sum_reduce(fr_sum *sum, fr addend) {
    const fr r = {FR_MODULUS};
    uint modulus[SUM_DIGITS], added[SUM_DIGITS];
    fr_to_digits(modulus, r, 0);
    fr_to_digits(added, addend, 0);
    ulong *columns = sum->columns, *high = columns + SUM_DIGITS;
    UNROLLED for (int i = 0; i < 2 * SUM_DIGITS - 1; i++) carry_column(columns + i);
    UNROLLED for (int i = 0; i < SUM_DIGITS; i++) {
        uint m = -(uint)columns[i] & SUM_DIGIT_MASK;
        UNROLLED for (int j = 0; j < SUM_DIGITS; j++) columns[i + j] += (ulong)m * modulus[j];
        carry_column(columns + i);
        high[i] += added[i];
    }
    UNROLLED for (int i = 0; i < SUM_DIGITS - 1; i++) carry_column(high + i);
    // The top digit tells how many times r to take away, to within one. Adding r's complement does so.
    uint times = (uint)high[SUM_DIGITS - 1] / (modulus[SUM_DIGITS - 1] + 1);
    UNROLLED for (int i = 0; i < SUM_DIGITS; i++) {
        high[i] += (ulong)times * (SUM_DIGIT_MASK - modulus[i] + (i == 0));
    }
    return fr_reduced(fr_from_columns(high));
}

INLINE fr fr_sum_reduce_small(fr_sum *sum) {
    const fr zero = {{0}};
    return fr_sum_reduce(sum, zero);
}
