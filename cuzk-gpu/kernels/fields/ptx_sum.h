// Sums of products of scalars, reduced once, on the carry chains of ptx.h.

INLINE fr fr_add_loose(fr a, fr b) {
    add_limbs(a.limb, b.limb, FR_LIMBS);
    return a;
}

typedef uint sum_limbs[2 * FR_LIMBS + 1];

// Its value is the sum of all three. Each chain leaves its carry in `carries`, to end there.
typedef struct { sum_limbs halves[2], carries; } fr_sum;

// Adds a * factor * 2^(32 * row). A count of carries cannot overflow, yet the next chain takes in
// its carry. Without that tie ptxas puts the counting off, and runs out of predicates.
INLINE void fr_sum_add_row(fr_sum *sum, const uint *a, uint factor, int row) {
    UNROLLED for (int odd = 0; odd < 2; odd++) {
        int first = row + odd;
        mad_chain(sum->halves[first % 2] + first, a + odd, factor, FR_LIMBS, first > 0);
        sum->carries[first + FR_LIMBS] = addc_cc(sum->carries[first + FR_LIMBS], 0);
    }
}

INLINE void fr_sum_add(fr_sum *sum, fr a, fr b) {
    UNROLLED for (int row = 0; row < FR_LIMBS; row++) fr_sum_add_row(sum, a.limb, b.limb[row], row);
}

INLINE void fr_sum_add_small(fr_sum *sum, fr a, ulong b, bool two_limbs) {
    fr_sum_add_row(sum, a.limb, (uint)b, 0);
    if (two_limbs) fr_sum_add_row(sum, a.limb, (uint)(b >> 32), 1);
}

// sum / 2^(32 * rows), in `length` limbs, for a sum that fits `rows` limbs more than that.
INLINE void fr_sum_divide(uint *out, fr_sum *sum, int rows, int length) {
    const fr r = {FR_MODULUS};
    uint *total = sum->halves[0];
    add_limbs(total + 1, sum->halves[1] + 1, rows + length - 1);
    add_limbs(total + FR_LIMBS, sum->carries + FR_LIMBS, rows + length - FR_LIMBS);
    reduce_limbs(out, total, r.limb, FR_LIMBS, rows);
    add_limbs(out, total + rows, length);
}

// The quotient is below 2^260. Its top 32 bits tell how many times r to take away, to within one.
INLINE fr fr_sum_reduce(fr_sum *sum, fr addend) {
    const fr r = {FR_MODULUS};
    uint value[FR_LIMBS + 1] = {0};
    fr_sum_divide(value, sum, FR_LIMBS, FR_LIMBS + 1);
    add_limbs(value, addend.limb, FR_LIMBS);
    value[FR_LIMBS] = addc(value[FR_LIMBS], 0);
    uint top = value[FR_LIMBS] << 28 | value[FR_LIMBS - 1] >> 4;
    uint times = top / ((r.limb[FR_LIMBS - 1] >> 4) + 1);
    fr multiple, out;
    ulong carry = 0;
    UNROLLED for (int i = 0; i < FR_LIMBS; i++) {
        carry = (carry >> 32) + (ulong)times * r.limb[i];
        multiple.limb[i] = (uint)carry;
    }
    copy_limbs(out.limb, value, FR_LIMBS);
    sub_limbs(out.limb, multiple.limb, FR_LIMBS);
    return fr_reduced(out);
}

INLINE fr fr_sum_reduce_small(fr_sum *sum) {
    fr out;
    fr_sum_divide(out.limb, sum, 2, FR_LIMBS);
    return fr_reduced(out);
}
