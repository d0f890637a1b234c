// Portable Montgomery arithmetic in one field, for which field.cl has set the macros. Both
// moduli leave the top bit of their limbs free, so a value below twice the modulus fits.
//
// C has no carry flag, and carrying by hand costs more than multiplying. So a product cuts its
// factors into digits of under 32 bits, whose products pile up in 64-bit columns without carries.
//
// This text is compiled once for each field because LLVM unrolls a function's loops before it
// inlines the function. With lengths as parameters, the limbs end up in memory on AMD cards.

#define DIGITS (32 * LIMBS / DIGIT_BITS + 1)
#define DIGIT_MASK ((1u << DIGIT_BITS) - 1)
// The bits that the digits have beyond the limbs.
#define EXCESS (DIGITS * DIGIT_BITS - 32 * LIMBS)
// The products that a column can take, with room left for carries.
#define COLUMN_PRODUCTS ((1 << (64 - 2 * DIGIT_BITS)) - 1)

// Gives all ones if the subtraction borrowed, and zero if not.
INLINE uint NAMED(sub_limbs)(FIELD *a, FIELD b) {
    slong carry = 0;
    UNROLLED for (int i = 0; i < LIMBS; i++) {
        carry = (carry >> 32) + a->limb[i] - b.limb[i];
        a->limb[i] = (uint)carry;
    }
    return (uint)(carry >> 32);
}

INLINE FIELD NAMED(add_masked)(FIELD a, FIELD b, uint mask) {
    ulong carry = 0;
    UNROLLED for (int i = 0; i < LIMBS; i++) {
        carry = (carry >> 32) + a.limb[i] + (b.limb[i] & mask);
        a.limb[i] = (uint)carry;
    }
    return a;
}

// For a value below twice the modulus.
INLINE FIELD NAMED(reduced)(FIELD a) {
    const FIELD modulus = {MODULUS};
    FIELD less = a;
    uint borrowed = NAMED(sub_limbs)(&less, modulus);
    UNROLLED for (int i = 0; i < LIMBS; i++) a.limb[i] = borrowed ? a.limb[i] : less.limb[i];
    return a;
}

INLINE FIELD NAMED(add)(FIELD a, FIELD b) { return NAMED(reduced)(NAMED(add_masked)(a, b, ~0u)); }

INLINE FIELD NAMED(sub)(FIELD a, FIELD b) {
    const FIELD modulus = {MODULUS};
    uint borrowed = NAMED(sub_limbs)(&a, b);
    return NAMED(add_masked)(a, modulus, borrowed);
}

// The digits of a * 2^shift.
INLINE void NAMED(to_digits)(uint *digits, FIELD a, int shift) {
    digits[0] = a.limb[0] << shift & DIGIT_MASK;
    UNROLLED for (int i = 1; i < DIGITS; i++) {
        int limb = (DIGIT_BITS * i - shift) / 32, bit = (DIGIT_BITS * i - shift) % 32;
        uint above = bit > 32 - DIGIT_BITS && limb + 1 < LIMBS ? a.limb[limb + 1] << (32 - bit) : 0;
        digits[i] = (a.limb[limb] >> bit | above) & DIGIT_MASK;
    }
}

INLINE FIELD NAMED(from_columns)(const ulong *columns) {
    FIELD a = {{0}};
    ulong carry = 0;
    UNROLLED for (int i = 0; i < DIGITS; i++) {
        carry = (carry >> DIGIT_BITS) + columns[i];
        uint digit = (uint)carry & DIGIT_MASK;
        int limb = DIGIT_BITS * i / 32, bit = DIGIT_BITS * i % 32;
        a.limb[limb] |= digit << bit;
        if (bit > 32 - DIGIT_BITS && limb + 1 < LIMBS) a.limb[limb + 1] |= digit >> (32 - bit);
    }
    return a;
}

// a * b / R, a * a / R or (a * b + c * d) / R, reduced. Clearing every digit divides by 2^EXCESS
// more than R does, so each two factors are shifted up by that much between them.
INLINE FIELD NAMED(products)(FIELD a, FIELD b, FIELD c, FIELD d, bool square, bool both) {
    const FIELD p = {MODULUS};
    uint x[DIGITS], y[DIGITS], z[DIGITS], w[DIGITS], modulus[DIGITS];
    NAMED(to_digits)(x, a, EXCESS / 2);
    NAMED(to_digits)(y, b, EXCESS - EXCESS / 2);
    NAMED(to_digits)(z, c, EXCESS / 2);
    NAMED(to_digits)(w, d, EXCESS - EXCESS / 2);
    NAMED(to_digits)(modulus, p, 0);
    int rows_that_fit = COLUMN_PRODUCTS / (square || both ? 3 : 2);
    ulong columns[2 * DIGITS] = {0};
    UNROLLED for (int i = 0; i < DIGITS; i++) {
        if (i > 0 && i % rows_that_fit == 0) {
            UNROLLED for (int k = i; k < i + DIGITS - 1; k++) {
                columns[k + 1] += columns[k] >> 32 << (32 - DIGIT_BITS);
                columns[k] = (uint)columns[k];
            }
        }
        UNROLLED for (int j = 0; j < DIGITS; j++) {
            if (!square || j == i) columns[i + j] += (ulong)x[j] * y[i];
            else if (j > i) columns[i + j] += (ulong)x[j] * (2 * y[i]);
            if (both) columns[i + j] += (ulong)z[j] * w[i];
        }
        uint m = (uint)columns[i] * FACTOR & DIGIT_MASK;
        UNROLLED for (int j = 0; j < DIGITS; j++) columns[i + j] += (ulong)m * modulus[j];
        columns[i + 1] += columns[i] >> DIGIT_BITS;
    }
    return NAMED(reduced)(NAMED(from_columns)(columns + DIGITS));
}

PRODUCT FIELD NAMED(mul)(FIELD a, FIELD b) { return NAMED(products)(a, b, a, b, false, false); }

#undef FIELD
#undef NAMED
#undef LIMBS
#undef MODULUS
#undef FACTOR
#undef DIGIT_BITS
