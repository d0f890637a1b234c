// Poseidon, one hash to a thread. `Schedule` in cuzk-core explains the steps, and lists the
// constants in `table`.
//
// The state stays in registers, so every loop that indexes it unrolls. The loops over rounds and
// rows stay rolled, or the code would outgrow the instruction cache. They write to `next`, which is
// in memory.

#define MAX_WIDTH 12
// The full rounds that follow a mix, at each end.
#define MIXED_ROUNDS 3
// The state takes 96 registers and a sum 40, which leaves room for so many groups.
#define HASH_GROUPS_PER_UNIT 3
// The widest state whose mix has entries of one limb.
#define NARROW_MIX_WIDTH 9

// The bound is fixed, since some compilers unroll a function's loops before they inline it.
#define EACH(j, count) UNROLLED for (int j = 0; j < MAX_WIDTH; j++) if (j < (count))

INLINE fr fourth_power(fr x) { return fr_square(fr_square(x)); }

INLINE fr s_box(fr x) { return fr_mul(fourth_power(x), x); }

INLINE fr mix_row(const fr *state, GLOBAL const ulong *entries, int width) {
    fr_sum sum = {0};
    EACH(j, width) fr_sum_add_small(&sum, state[j], entries[j], width > NARROW_MIX_WIDTH);
    return fr_sum_reduce_small(&sum);
}

// Gives the constants that follow its keys.
INLINE GLOBAL const fr *mixed_rounds(fr *state, fr *next, GLOBAL const fr *keys,
                                     GLOBAL const ulong *mix, int width) {
    ROLLED for (int round = 0; round < MIXED_ROUNDS; round++) {
        ROLLED for (int i = 0; i < width; i++) {
            next[i] = s_box(fr_add(mix_row(state, mix + i, width), *keys++));
        }
        EACH(j, width) state[j] = next[j];
    }
    return keys;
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

INLINE fr apply_form(const fr *values, GLOBAL const fr *form, fr correction, int width) {
    fr_sum sum = {0};
    if (width % 2) fr_sum_add(&sum, values[width - 1], form[width - 1]);
    return add_paired(&sum, values, form, correction, width);
}

// Gives the new correction.
INLINE fr partial_round(fr *window, GLOBAL const fr *forms, fr correction, int width) {
    fr x = apply_form(window, forms, correction, width);
    fr fourth = fourth_power(x);
    fr_sum sum = {0};
    fr_sum_add(&sum, fourth, x);
    fr newest = add_paired(&sum, window, forms + width + 1, correction, width);
    fr change = fr_mul(window[width / 2 - 1], fr_sub(window[width / 2 * 2 - 1], newest));
    EACH(j, width - 1) window[width - 1 - j] = window[width - 2 - j];
    window[0] = newest;
    return fr_add(correction, change);
}

INLINE fr poseidon(fr *next, GLOBAL const fr *preimage, uint stride, GLOBAL const fr *table,
                   GLOBAL const ulong *mix, uint partial_rounds, int width) {
    fr state[MAX_WIDTH];
    next[0] = *table++;
    ROLLED for (int i = 1; i < width; i++) next[i] = s_box(fr_add(preimage[(i - 1) * stride], *table++));
    EACH(j, width) state[j] = next[j];
    table = mixed_rounds(state, next, table, mix, width);

    fr correction = correction_of(state, width);
    ROLLED for (int i = 0; i < width; i++, table += width + 1) {
        next[i] = apply_form(state, table, correction, width);
    }
    EACH(j, width) state[j] = next[j];
    correction = correction_of(state, width);
    ROLLED for (uint round = 0; round < partial_rounds; round++, table += 2 * (width + 1)) {
        correction = partial_round(state, table, correction, width);
    }
    ROLLED for (int i = 0; i < width; i++, table += width + 1) {
        next[i] = s_box(apply_form(state, table, correction, width));
    }
    EACH(j, width) state[j] = next[j];

    table = mixed_rounds(state, next, table, mix, width);
    return fr_mul(mix_row(state, mix + 1, width), *table);
}

// Element j of preimage i is nodes[i * between + j * within]. The arity is 2, 8 or 11.
BOUNDED_KERNEL(CURVE_GROUP_SIZE, HASH_GROUPS_PER_UNIT)
void hash_nodes(GLOBAL fr *digests, GLOBAL const fr *nodes, GLOBAL const fr *table,
                GLOBAL const ulong *mix, uint count, uint between, uint within, uint arity,
                uint partial_rounds) {
    uint i = global_id();
    if (i >= count) return;
    fr next[MAX_WIDTH];
    nodes += i * between;
    if (arity == 2) digests[i] = poseidon(next, nodes, within, table, mix, partial_rounds, 3);
    else if (arity == 8) digests[i] = poseidon(next, nodes, within, table, mix, partial_rounds, 9);
    else digests[i] = poseidon(next, nodes, within, table, mix, partial_rounds, 12);
}
