// Montgomery arithmetic on PTX's carry chains of 32-bit limbs, for NVIDIA cards under either
// API. The dialect also defines HIDDEN_MINUS_ONE: a -1 that the compiler cannot see through.
//
// A wide multiply-add wants its 64-bit accumulator in an aligned pair of registers. So sums
// are kept in two halves: one for products that land on even limbs, and one for odd.
//
// On an H100 a wide multiply-add costs four cycles and other instructions add theirs to it,
// so Karatsuba's method and products in double precision are both slower than this. Reducing on
// the tensor cores wins in a tight loop, but loses 1% to 7% inside the curve kernels.
//
// The number of limbs `n` is a constant wherever these are inlined, and every loop unrolls.

// The instructions are volatile so that chains keep their order. In the names, a trailing
// `c` takes the carry in, and `_cc` sends it out.
#define CARRY_OP(name, instruction)                                               \
    INLINE uint name(uint a, uint b) {                                            \
        uint result;                                                              \
        asm volatile(instruction " %0, %1, %2;" : "=r"(result) : "r"(a), "r"(b)); \
        return result;                                                            \
    }

CARRY_OP(add_cc, "add.cc.u32")
CARRY_OP(addc_cc, "addc.cc.u32")
CARRY_OP(addc, "addc.u32")
CARRY_OP(sub_cc, "sub.cc.u32")
CARRY_OP(subc_cc, "subc.cc.u32")
CARRY_OP(subc, "subc.u32")

// Adds a * b to the two limbs at `pair`. ptxas makes each of these one wide multiply-add.
INLINE void mad_cc(uint *pair, uint a, uint b) {
    asm volatile("mad.lo.cc.u32 %0, %2, %3, %0; madc.hi.cc.u32 %1, %2, %3, %1;"
                 : "+r"(pair[0]), "+r"(pair[1]) : "r"(a), "r"(b));
}

INLINE void madc_cc(uint *pair, uint a, uint b) {
    asm volatile("madc.lo.cc.u32 %0, %2, %3, %0; madc.hi.cc.u32 %1, %2, %3, %1;"
                 : "+r"(pair[0]), "+r"(pair[1]) : "r"(a), "r"(b));
}

INLINE void copy_limbs(uint *to, const uint *from, int n) {
    UNROLLED for (int i = 0; i < n; i++) to[i] = from[i];
}

INLINE void add_limbs(uint *sum, const uint *addend, int n) {
    sum[0] = add_cc(sum[0], addend[0]);
    UNROLLED for (int i = 1; i < n; i++) sum[i] = addc_cc(sum[i], addend[i]);
}

// Gives all ones if the subtraction borrowed, and zero if not.
INLINE uint sub_limbs(uint *difference, const uint *subtrahend, int n) {
    difference[0] = sub_cc(difference[0], subtrahend[0]);
    UNROLLED for (int i = 1; i < n; i++) difference[i] = subc_cc(difference[i], subtrahend[i]);
    return subc(0, 0);
}

// Adds factor times every other limb of a, from a[0] to before a[n], to as many pairs.
INLINE void mad_chain(uint *pairs, const uint *a, uint factor, int n, bool carry_in) {
    UNROLLED for (int j = 0; j < n; j += 2) {
        if (j == 0 && !carry_in) mad_cc(pairs + j, a[j], factor);
        else madc_cc(pairs + j, a[j], factor);
    }
}

// For a value below twice the modulus, which fits the limbs: both moduli leave the top bit free.
INLINE void subtract_if_above(uint *a, const uint *p, int n) {
    uint less[FP_LIMBS];
    copy_limbs(less, a, n);
    uint borrowed = sub_limbs(less, p, n);
    UNROLLED for (int i = 0; i < n; i++) a[i] = borrowed ? a[i] : less[i];
}

// Each step of a reduction works on the half that has a pair at the lowest limb, `aligned`,
// and on the `other`. Both point at that limb. The top pair of `other` cannot carry out: it
// holds carries and products by top limbs, two below 0.91 * 2^63 in the scalar field and
// three below 2^62 in the base field.
INLINE void add_row(uint *aligned, uint *other, const uint *a, uint factor, int n, bool carry_in) {
    mad_chain(other + 1, a + 1, factor, n, carry_in);
    mad_chain(aligned, a, factor, n, false);
    other[n] = addc(other[n], 0);
}

// Adds the multiple of the modulus that clears the lowest limb.
INLINE void clear_limb(uint *aligned, uint *other, const uint *p, int n, bool carry_in) {
    if (n == FP_LIMBS) {
        add_row(aligned, other, p, aligned[0] * FP_FACTOR, n, carry_in);
        return;
    }
    // The scalar modulus ends in a limb of 1, which needs no product, and its factor is -1. If
    // ptxas knew that, it would fold the negation into the products and split each in two.
    uint m = aligned[0] * HIDDEN_MINUS_ONE;
    mad_chain(other + 1, p + 1, m, n, carry_in);
    add_cc(aligned[0], m);
    aligned[1] = addc_cc(aligned[1], 0);
    mad_chain(aligned + 2, p + 2, m, n - 2, true);
    other[n] = addc(other[n], 0);
}

// (a * b + c * d) / 2^(32 * rows), below twice the modulus, where b and d have `rows` limbs. It
// leaves out c * d unless `both`. Reducing row by row needs the fewest additions and registers.
INLINE void multiply_limbs(uint *out, const uint *a, const uint *b, const uint *c, const uint *d,
                           bool both, const uint *p, int n, int rows) {
    uint halves[2][2 * FP_LIMBS] = {{0}};
    UNROLLED for (int i = 0; i < rows; i++) {
        uint *aligned = halves[i % 2] + i, *other = halves[1 - i % 2] + i;
        if (i > 0) aligned[0] = add_cc(aligned[0], other[0]);
        add_row(aligned, other, a, b[i], n, i > 0);
        if (both) add_row(aligned, other, c, d[i], n, false);
        clear_limb(aligned, other, p, n, false);
    }
    copy_limbs(out, halves[0] + rows, n);
    add_limbs(out, halves[1] + rows, n);
}

// low / 2^(32 * rows), at most the modulus, where `low` has `rows` limbs.
INLINE void reduce_limbs(uint *out, const uint *low, const uint *p, int n, int rows) {
    uint halves[2][2 * FP_LIMBS] = {{0}};
    copy_limbs(halves[0], low, rows);
    UNROLLED for (int i = 0; i < rows; i++) {
        uint *aligned = halves[i % 2] + i, *other = halves[1 - i % 2] + i;
        if (i > 0) aligned[0] = add_cc(aligned[0], other[0]);
        clear_limb(aligned, other, p, n, i > 0);
    }
    copy_limbs(out, halves[0] + rows, n);
    add_limbs(out, halves[1] + rows, n);
}

// Twice the products of distinct limbs, plus the squares of the limbs. `wide` starts as zero.
INLINE void square_limbs(uint *wide, const uint *a, int n) {
    uint odd[2 * FP_LIMBS] = {0};
    UNROLLED for (int i = 0; i < n - 1; i++) {
        UNROLLED for (int gap = 1; gap <= 2; gap++) {
            int j = i + gap, count = (n - j + 1) / 2 * 2;
            uint *pairs = (gap == 1 ? odd : wide) + i + j;
            mad_chain(pairs, a + j, a[i], count, false);
            // A chain that takes in the top limb of `a` ends on a fresh pair, and cannot carry.
            if (i > 0 && count > 0 && j + count == n) pairs[count] = addc(0, 0);
        }
    }
    add_limbs(wide + 1, odd + 1, 2 * n - 1);
    add_limbs(wide, wide, 2 * n);
    mad_cc(wide, a[0], a[0]);
    UNROLLED for (int i = 1; i < n; i++) madc_cc(wide + 2 * i, a[i], a[i]);
}

// a^2 / 2^(32 * n), plus at most the modulus.
INLINE void square_and_reduce(uint *out, const uint *a, const uint *p, int n) {
    uint wide[2 * FP_LIMBS] = {0};
    square_limbs(wide, a, n);
    reduce_limbs(out, wide, p, n, n);
    add_limbs(out, wide + n, n);
}

// The scalar field branches where the base field selects. That speeds a transform by 3%, and
// slows the curve kernels, whose code is already too long.
INLINE fr fr_reduced(fr a) {
    const fr r = {FR_MODULUS};
    if (a.limb[FR_LIMBS - 1] > r.limb[FR_LIMBS - 1]) sub_limbs(a.limb, r.limb, FR_LIMBS);
    else if (a.limb[FR_LIMBS - 1] == r.limb[FR_LIMBS - 1]) subtract_if_above(a.limb, r.limb, FR_LIMBS);
    return a;
}

INLINE fr fr_add(fr a, fr b) {
    add_limbs(a.limb, b.limb, FR_LIMBS);
    return fr_reduced(a);
}

INLINE fr fr_sub(fr a, fr b) {
    const fr r = {FR_MODULUS};
    if (sub_limbs(a.limb, b.limb, FR_LIMBS)) add_limbs(a.limb, r.limb, FR_LIMBS);
    return a;
}

// `b` may be loose.
INLINE fr fr_mul_loose(fr a, fr b) {
    const fr r = {FR_MODULUS};
    fr out;
    multiply_limbs(out.limb, a.limb, b.limb, a.limb, b.limb, false, r.limb, FR_LIMBS, FR_LIMBS);
    return out;
}

INLINE fr fr_mul(fr a, fr b) { return fr_reduced(fr_mul_loose(a, b)); }

INLINE fr fr_square_loose(fr a) {
    const fr r = {FR_MODULUS};
    fr out;
    square_and_reduce(out.limb, a.limb, r.limb, FR_LIMBS);
    return out;
}

INLINE fr fr_square(fr a) { return fr_reduced(fr_square_loose(a)); }

// r is 0.453 R. So the square is below 1.46 r, and its square below 1.97 r.
INLINE fr fr_fourth_power_loose(fr a) { return fr_square_loose(fr_square_loose(a)); }

// Each half of `a` takes its own multiple of b, which leaves half as many limbs to clear: 92 wide
// multiply-adds in place of 120. The two multiples together are no larger than one factor may be.
INLINE fr fr_mul_stored(fr a, fr shifted_b, fr b) {
    const fr r = {FR_MODULUS};
    const int rows = FR_LIMBS / 2;
    fr out;
    multiply_limbs(out.limb, shifted_b.limb, a.limb, b.limb, a.limb + rows, true, r.limb, FR_LIMBS, rows);
    return fr_reduced(out);
}

INLINE fr fr_mul_limb(fr a, uint b) {
    const fr r = {FR_MODULUS};
    fr out;
    multiply_limbs(out.limb, a.limb, &b, a.limb, &b, false, r.limb, FR_LIMBS, 1);
    return fr_reduced(out);
}

INLINE fr fr_to_integer(fr a) {
    const fr r = {FR_MODULUS};
    fr out;
    reduce_limbs(out.limb, a.limb, r.limb, FR_LIMBS, FR_LIMBS);
    return fr_reduced(out);
}

INLINE fp fp_tighten(fp a) {
    const fp p = {FP_MODULUS};
    subtract_if_above(a.limb, p.limb, FP_LIMBS);
    return a;
}

INLINE fp fp_add(fp a, fp b) {
    add_limbs(a.limb, b.limb, FP_LIMBS);
    return fp_tighten(a);
}

// One instruction for each limb, all under one predicate.
#define GUARDED(instruction, limb, addend) "@borrowed " instruction " %" #limb ", %" #limb ", %" #addend ";"
#define FOUR_LIMBS(mode, a, i) mode(a.limb[i]), mode(a.limb[i + 1]), mode(a.limb[i + 2]), mode(a.limb[i + 3])
#define ALL_LIMBS(mode, a) FOUR_LIMBS(mode, a, 0), FOUR_LIMBS(mode, a, 4), FOUR_LIMBS(mode, a, 8)

INLINE fp fp_sub(fp a, fp b) {
    const fp p = {FP_MODULUS};
    uint borrowed = sub_limbs(a.limb, b.limb, FP_LIMBS);
    asm volatile("{ .reg .pred borrowed; setp.ne.u32 borrowed, %24, 0;"
                 GUARDED("add.cc.u32", 0, 12) GUARDED("addc.cc.u32", 1, 13) GUARDED("addc.cc.u32", 2, 14)
                 GUARDED("addc.cc.u32", 3, 15) GUARDED("addc.cc.u32", 4, 16) GUARDED("addc.cc.u32", 5, 17)
                 GUARDED("addc.cc.u32", 6, 18) GUARDED("addc.cc.u32", 7, 19) GUARDED("addc.cc.u32", 8, 20)
                 GUARDED("addc.cc.u32", 9, 21) GUARDED("addc.cc.u32", 10, 22) GUARDED("addc.cc.u32", 11, 23) "}"
                 : ALL_LIMBS("+r", a) : ALL_LIMBS("r", p), "r"(borrowed));
    return a;
}

// The result is below 2p, since two products of loose factors are below 8p^2, and so below Rp.
INLINE fp fp_products(fp a, fp b, fp c, fp d, bool both) {
    const fp p = {FP_MODULUS};
    fp out;
    multiply_limbs(out.limb, a.limb, b.limb, c.limb, d.limb, both, p.limb, FP_LIMBS, FP_LIMBS);
    return out;
}

INLINE fp fp_mul_loose(fp a, fp b) { return fp_products(a, b, a, b, false); }

INLINE fp fp_mul(fp a, fp b) { return fp_tighten(fp_mul_loose(a, b)); }

INLINE fp fp_mul_add(fp a, fp b, fp c, fp d) { return fp_tighten(fp_products(a, b, c, d, true)); }

INLINE fp fp_square_loose(fp a) {
    const fp p = {FP_MODULUS};
    fp out;
    square_and_reduce(out.limb, a.limb, p.limb, FP_LIMBS);
    return out;
}

INLINE fp fp_square(fp a) { return fp_tighten(fp_square_loose(a)); }
