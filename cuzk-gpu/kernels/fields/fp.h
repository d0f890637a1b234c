// The base field, beyond what the driver supplies.

INLINE fp fp_zero() {
    const fp zero = {{0}};
    return zero;
}

INLINE fp fp_one() {
    const fp one = {FP_ONE};
    return one;
}

INLINE bool fp_is_zero(fp a) {
    uint any = 0;
    UNROLLED for (int i = 0; i < FP_LIMBS; i++) any |= a.limb[i];
    return any == 0;
}

// A quick test that is true of every loose zero, and of few other residues.
INLINE bool fp_may_be_zero(fp a) {
    const fp p = {FP_MODULUS};
    return a.limb[0] == 0 || a.limb[0] == p.limb[0];
}

INLINE fp fp_neg(fp a) { return fp_sub(fp_zero(), a); }

// For code that is not hot: a call in place of several hundred instructions.
OUTLINED fp fp_mul_call(fp a, fp b) { return fp_mul(a, b); }

// Reverses the 48 bytes, between a key file's order and the limbs'.
INLINE fp fp_reverse_bytes(fp a) {
    fp reversed;
    UNROLLED for (int i = 0; i < FP_LIMBS; i++) {
        uint word = a.limb[FP_LIMBS - 1 - i];
        reversed.limb[i] = word << 24 | (word & 0xff00) << 8 | (word >> 8 & 0xff00) | word >> 24;
    }
    return reversed;
}

// Clears `valid` unless the integer is below the modulus, as it is not with a flag bit set.
INLINE fp fp_decode(fp bytes, bool *valid) {
    const fp modulus = {FP_MODULUS}, r_squared = {FP_R_SQUARED};
    fp integer = fp_reverse_bytes(bytes);
    bool below = false;
    UNROLLED for (int i = 0; i < FP_LIMBS; i++) {
        if (integer.limb[i] != modulus.limb[i]) below = integer.limb[i] < modulus.limb[i];
    }
    *valid &= below;
    return fp_mul_call(integer, r_squared);
}

INLINE fp fp_encode(fp a) {
    const fp unit = {{1}};
    return fp_reverse_bytes(fp_mul_call(a, unit));
}
