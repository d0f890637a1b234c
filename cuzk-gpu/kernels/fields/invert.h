// Inversion in the base field by Bernstein and Yang's division steps ("Fast constant-time gcd
// computation and modular inversion"). It costs about 30 products, where a power costs 570.
//
// The steps take (f, g) from (p, a) to (+-1, 0). Thirty of them depend only on the low 30 bits,
// so they are gathered in a matrix, which is then applied to the whole numbers.

#define STEP_BITS 30
#define STEP_MASK ((1 << STEP_BITS) - 1)
#define SIGNED_LIMBS 13

// Limbs of 30 bits, and a top one that is signed.
typedef struct { int limb[SIGNED_LIMBS]; } signed_number;

INLINE signed_number to_signed(fp a) {
    signed_number number;
    UNROLLED for (int i = 0; i < SIGNED_LIMBS; i++) {
        int word = STEP_BITS * i / 32, shift = STEP_BITS * i % 32;
        slong pair = a.limb[word] | (slong)(word + 1 < FP_LIMBS ? a.limb[word + 1] : 0) << 32;
        number.limb[i] = (int)(pair >> shift) & STEP_MASK;
    }
    return number;
}

// The residue of a number whose top limb, at bit 360, may take it past the modulus.
INLINE fp from_signed(signed_number number) {
    const fp r_squared = {FP_R_SQUARED};
    fp low = fp_zero(), top = fp_zero(), top_weight = fp_zero();
    UNROLLED for (int i = 0; i < SIGNED_LIMBS - 1; i++) {
        int word = STEP_BITS * i / 32, shift = STEP_BITS * i % 32;
        low.limb[word] |= (uint)number.limb[i] << shift;
        if (shift > 32 - STEP_BITS) low.limb[word + 1] |= (uint)number.limb[i] >> (32 - shift);
    }
    top.limb[0] = abs(number.limb[SIGNED_LIMBS - 1]);
    top_weight.limb[360 / 32] = 1 << 360 % 32;
    top = fp_mul_call(fp_mul_call(top, r_squared), top_weight);
    return fp_add(low, number.limb[SIGNED_LIMBS - 1] < 0 ? fp_neg(top) : top);
}

// (x * a + y * b) / 2^30. If `modular`, a multiple of the modulus makes the division exact.
// Since |x| + |y| <= 2^30, the result then outgrows a and b by at most the modulus.
INLINE signed_number combine(int x, signed_number a, int y, signed_number b, bool modular) {
    const fp p = {FP_MODULUS};
    signed_number modulus = to_signed(p), result;
    int m = modular ? ((uint)x * a.limb[0] + (uint)y * b.limb[0]) * FP_FACTOR & STEP_MASK : 0;
    slong carry = 0;
    UNROLLED for (int i = 0; i < SIGNED_LIMBS; i++) {
        carry += (slong)x * a.limb[i] + (slong)y * b.limb[i] + (slong)m * modulus.limb[i];
        if (i > 0) result.limb[i - 1] = (int)carry & STEP_MASK;
        carry >>= STEP_BITS;
    }
    result.limb[SIGNED_LIMBS - 1] = (int)carry;
    return result;
}

INLINE bool signed_is_zero(signed_number a) {
    int any = 0;
    UNROLLED for (int i = 0; i < SIGNED_LIMBS; i++) any |= a.limb[i];
    return any == 0;
}

// Zero for zero. Throughout, d * a = f * R^2 and e * a = g * R^2, so d ends in Montgomery form.
OUTLINED fp fp_invert(fp a) {
    const fp p = {FP_MODULUS}, r_squared = {FP_R_SQUARED};
    signed_number f = to_signed(p), g = to_signed(a), d = to_signed(fp_zero()), e = to_signed(r_squared);
    // The paper's delta, less a half.
    int lead = 0;
    ROLLED while (!signed_is_zero(g)) {
        uint low_f = f.limb[0], low_g = g.limb[0], ff = 1, fg = 0, gf = 0, gg = 1;
        UNROLLED for (int step = 0; step < STEP_BITS; step++) {
            uint odd = -(low_g & 1);
            if (odd && lead >= 0) {
                uint old_f = low_f, old_ff = ff, old_fg = fg;
                low_f = low_g, ff = gf, fg = gg;
                low_g = -old_f, gf = -old_ff, gg = -old_fg;
                lead = ~lead;
            }
            low_g = (low_g + (low_f & odd)) >> 1;
            gf += ff & odd, gg += fg & odd;
            ff <<= 1, fg <<= 1;
            lead++;
        }
        signed_number next = combine(ff, f, fg, g, false);
        g = combine(gf, f, gg, g, false);
        f = next;
        next = combine(ff, d, fg, e, true);
        e = combine(gf, d, gg, e, true);
        d = next;
    }
    fp inverse = from_signed(d);
    return f.limb[SIGNED_LIMBS - 1] < 0 ? fp_neg(inverse) : inverse;
}
