// Poseidon, one hash to a thread. `Schedule` in cuzk-core explains the steps, and lists the
// constants in `table`.
//
// The linear steps come from paired.h or tensor.h. There, a form is named by its place in the
// table, `as_state` gives what a thread keeps of a value, and `partial_round` gives the new
// correction.
//
// The state stays in registers, so every loop that indexes it unrolls. The loops over rounds and
// rows stay rolled, or the code would outgrow the instruction cache. They write to `next`, which is
// in memory.

// The full rounds that follow a mix, at each end.
#define MIXED_ROUNDS 3
// The state takes 96 registers and a sum 40, which leaves room for so many groups.
#define HASH_GROUPS_PER_UNIT 3

// Gives the place that follows its keys.
INLINE uint mixed_rounds(hasher h, fr *state, fr *next, uint key, int width) {
    ROLLED for (int round = 0; round < MIXED_ROUNDS; round++) {
        ROLLED for (int i = 0; i < width; i++) {
            next[i] = as_state(h, s_box(mix_row(h, state, i, h.table[key++], width)));
        }
        EACH(j, width) state[j] = next[j];
    }
    return key;
}

INLINE fr poseidon(hasher h, fr *next, GLOBAL const fr *preimage, uint stride, uint partial_rounds, int width) {
    fr state[MAX_WIDTH];
    next[0] = as_state(h, h.table[0]);
    ROLLED for (int i = 1; i < width; i++) {
        next[i] = as_state(h, s_box(fr_add(preimage[(i - 1) * stride], h.table[i])));
    }
    EACH(j, width) state[j] = next[j];
    uint place = mixed_rounds(h, state, next, width, width);

    fr correction = correction_of(state, width);
    ROLLED for (int i = 0; i < width; i++, place += width + 1) {
        next[i] = as_state(h, apply_form(h, state, place, correction, width));
    }
    EACH(j, width) state[j] = next[j];
    correction = correction_of(state, width);
    uint first_forms = place;
    ROLLED for (uint round = 0; round < partial_rounds; round++, place += 2 * (width + 1)) {
        correction = partial_round(h, state, place, first_forms, correction, width);
    }
    ROLLED for (int i = 0; i < width; i++, place += width + 1) {
        next[i] = as_state(h, s_box(apply_form(h, state, place, correction, width)));
    }
    EACH(j, width) state[j] = next[j];

    place = mixed_rounds(h, state, next, place, width);
    return fr_mul(mix_row(h, state, 1, fr_zero(), width), h.table[place]);
}

// Element j of preimage i is nodes[i * between + j * within]. The arity is 2, 8 or 11.
BOUNDED_KERNEL(CURVE_GROUP_SIZE, HASH_GROUPS_PER_UNIT)
void hash_nodes(GLOBAL fr *digests, GLOBAL const fr *nodes, GLOBAL const fr *table, GLOBAL const ulong *mix,
                GLOBAL const byte_matrix *matrices, uint count, uint between, uint within, uint arity,
                uint partial_rounds) {
    SHARED mailbox mailboxes[TENSOR_CORES ? CURVE_GROUP_SIZE : 1];
    hasher h = {table, mix, matrices, mailboxes};
    // The tensor cores need every thread of a warp, so those past the end repeat the last hash.
    uint i = global_id();
    if (i >= count && !TENSOR_CORES) return;
    nodes += min(i, count - 1) * between;
    // ptxas would move an array whose places it can see to registers, and then spill the state.
    fr spare[MAX_WIDTH], *next = spare + (uint)(HIDDEN_MINUS_ONE + 1), digest;
    if (arity == 2) digest = poseidon(h, next, nodes, within, partial_rounds, 3);
    else if (arity == 8) digest = poseidon(h, next, nodes, within, partial_rounds, 9);
    else digest = poseidon(h, next, nodes, within, partial_rounds, 12);
    if (i < count) digests[i] = digest;
}
