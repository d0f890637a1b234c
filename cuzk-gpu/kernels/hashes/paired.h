// Poseidon's linear steps on ordinary multipliers, where a form takes its terms in pairs.

#if !TENSOR_CORES

// The widest state whose mix has entries of one limb.
#define NARROW_MIX_WIDTH 9

INLINE fr as_state(hasher h, fr value) { return value; }

INLINE fr s_box(fr x) { return fr_mul(x, fr_fourth_power_loose(x)); }

INLINE fr mix_row(hasher h, const fr *state, int row, fr key, int width) {
    fr_sum sum = {0};
    EACH(j, width) fr_sum_add_small(&sum, state[j], h.mix[row + j], width > NARROW_MIX_WIDTH);
    return fr_add(fr_sum_reduce_small(&sum), key);
}

INLINE fr correction_of(const fr *values, int width) {
    fr_sum sum = {0};
    EACH(j, width / 2) fr_sum_add(&sum, values[j], values[j + width / 2]);
    return fr_neg(fr_sum_reduce(&sum, fr_zero()));
}

// Adds a form's pairs to `sum`, and gives that with the form's constant and the correction.
INLINE fr add_paired(fr_sum *sum, const fr *values, GLOBAL const fr *form, fr correction, int width) {
    EACH(j, width / 2) {
        int k = j + width / 2;
        fr_sum_add(sum, fr_add_loose(values[j], form[k]), fr_add_loose(values[k], form[j]));
    }
    return fr_sum_reduce(sum, fr_add_loose(correction, form[width]));
}

INLINE fr apply_form(hasher h, const fr *values, uint form, fr correction, int width) {
    fr_sum sum = {0};
    if (width % 2) fr_sum_add(&sum, values[width - 1], h.table[form + width - 1]);
    return add_paired(&sum, values, h.table + form, correction, width);
}

INLINE fr partial_round(hasher h, fr *window, uint forms, uint first_forms, fr correction, int width) {
    fr x = apply_form(h, window, forms, correction, width);
    fr fourth = fr_fourth_power_loose(x);
    fr_sum sum = {0};
    fr_sum_add(&sum, fourth, x);
    fr newest = add_paired(&sum, window, h.table + forms + width + 1, correction, width);
    fr change = fr_mul(window[width / 2 - 1], fr_sub(window[width / 2 * 2 - 1], newest));
    slide(window, newest, width);
    return fr_add(correction, change);
}

#endif
