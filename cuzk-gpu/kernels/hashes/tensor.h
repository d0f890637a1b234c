// Poseidon's linear steps on NVIDIA's tensor cores, for the 32 hashes of a warp at once.
//
// A product by a constant c is linear in the other factor's bytes: byte k counts c * 2^(8k) times,
// and that can be reduced beforehand. So a form is a row of the state's bytes times a matrix of
// bytes. Its 32 sums, with their carries, are only 17 bits longer than a scalar, and clearing one
// limb reduces them. The matrices are 2^32 times too large, to make up for that.
//
// The layouts are those of mma.m16n8k32 in the PTX manual. Row i belongs to the warp's thread i.
// Thread 4g + t holds a part of rows g, g + 8, g + 16 and g + 24: limbs t and t + 4 of their state,
// and the sums for bytes 8t to 8t + 7 of their result.

#define WARP 32
#define SCALAR_BYTES 32

// Where a matrix holds what byte `from` of a factor adds to byte `to` of the product.
INLINE uint place_in_matrix(uint from, uint to) {
    uint tile = to % 8 / 2, column = to / 8 * 2 + to % 2, thread = 4 * column + from % 16 / 4;
    return 16 * (tile / 2 * WARP + thread) + 8 * (tile % 2) + 4 * (from / 16) + from % 4;
}

// Writes the `count` matrices, with a thread for each of their rows. A form's constant needs
// none, so its place gets the constant that the form has without pairs.
KERNEL void make_matrices(GLOBAL byte_matrix *matrices, GLOBAL const fr *table, GLOBAL const ulong *mix,
                          uint count, uint width) {
    uint index = global_id() / SCALAR_BYTES, from = global_id() % SCALAR_BYTES;
    if (!TENSOR_CORES || index >= count) return;
    uint mixes = 2 * width - 1, first_form = mixes + 4 * width;
    fr factor = fr_zero();
    if (index < mixes) {
        // A mix divides by 2^64, and a product by 2^256.
        factor.limb[6] = (uint)mix[index];
        factor.limb[7] = (uint)(mix[index] >> 32);
    } else {
        factor = table[index - mixes];
    }
    if (index >= first_form && (index - first_form) % (width + 1) == width) {
        GLOBAL const fr *form = table + (index - mixes - width);
        ROLLED for (uint j = 0; j < width / 2; j++) factor = fr_add(factor, fr_mul(form[j], form[j + width / 2]));
        if (from == 0) *(GLOBAL fr *)(matrices + index) = factor;
        return;
    }
    fr weight;
    UNROLLED for (int i = 0; i < FR_LIMBS; i++) weight.limb[i] = i == from / 4 ? 1u << from % 4 * 8 : 0;
    fr row = fr_mul(factor, weight);
    ROLLED for (int bit = 0; bit < 32; bit++) row = fr_add(row, row);
    GLOBAL unsigned char *bytes = (GLOBAL unsigned char *)(matrices + index);
    UNROLLED for (int to = 0; to < SCALAR_BYTES; to++) {
        bytes[place_in_matrix(from, to)] = row.limb[to / 4] >> to % 4 * 8;
    }
}

#if TENSOR_CORES

INLINE void sync_warp() { asm volatile("bar.warp.sync 0xffffffff;" ::: "memory"); }

// Adds 16 rows of 32 bytes, times 8 columns, to `sums`.
INLINE void multiply_tile(uint *sums, const uint *rows, uint upper, uint lower) {
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32"
                 " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
                 : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(upper), "r"(lower));
}

// The mailbox of the thread that owns one of this thread's four rows.
INLINE LOCAL mailbox *mailbox_of_row(hasher h, int row) {
    return h.mailboxes + local_id() / WARP * WARP + local_id() % WARP / 4 + 8 * row;
}

// Deals the warp's values out, and gives this thread's part of them.
INLINE fr as_state(hasher h, fr value) {
    sync_warp();
    *(LOCAL fr *)(h.mailboxes + local_id()) = value;
    sync_warp();
    fr part;
    UNROLLED for (int i = 0; i < FR_LIMBS; i++) {
        part.limb[i] = mailbox_of_row(h, i / 4 * 2 + i % 2)->word[local_id() % 4 + i % 4 / 2 * 4];
    }
    return part;
}

// The sum of the first `terms` values of the state, each times its matrix. It is below r + 2^241.
INLINE fr combine(hasher h, const fr *state, GLOBAL const byte_matrix *matrices, int terms) {
    uint sums[2][4][4] = {{{0}}};
    EACH(j, terms) {
        UNROLLED for (int tile = 0; tile < 4; tile += 2) {
            uint4 columns = ((GLOBAL const uint4 *)(matrices + j))[tile / 2 * WARP + local_id() % WARP];
            UNROLLED for (int rows = 0; rows < 2; rows++) {
                multiply_tile(sums[rows][tile], state[j].limb + 4 * rows, columns.x, columns.y);
                multiply_tile(sums[rows][tile + 1], state[j].limb + 4 * rows, columns.z, columns.w);
            }
        }
    }

    // Each row's owner gets its sums, joined two to a word. A test in hashes.rs shows that they fit.
    sync_warp();
    UNROLLED for (int row = 0; row < 4; row++) {
        uint joined[4];
        UNROLLED for (int tile = 0; tile < 4; tile++) {
            const uint *two = sums[row / 2][tile] + row % 2 * 2;
            joined[tile] = two[0] + (two[1] << 8);
        }
        uint4 letter = {joined[0], joined[1], joined[2], joined[3]};
        ((LOCAL uint4 *)mailbox_of_row(h, row))[local_id() % 4] = letter;
    }
    sync_warp();
    mailbox own = h.mailboxes[local_id()];

    // Word i counts 2^(16i) times.
    uint total[FR_LIMBS + 1], odd[FR_LIMBS + 1];
    UNROLLED for (int i = 0; i <= FR_LIMBS; i++) {
        total[i] = i < FR_LIMBS ? own.word[2 * i] : 0;
        odd[i] = (i < FR_LIMBS ? own.word[2 * i + 1] << 16 : 0) | (i > 0 ? own.word[2 * i - 1] >> 16 : 0);
    }
    add_limbs(total, odd, FR_LIMBS + 1);
    const fr r = {FR_MODULUS};
    fr out;
    reduce_limbs(out.limb, total, r.limb, FR_LIMBS, 1);
    add_limbs(out.limb, total + 1, FR_LIMBS);
    return out;
}

INLINE GLOBAL const byte_matrix *matrices_of(hasher h, uint form, int width) {
    return h.matrices + (2 * width - 1) + form;
}

INLINE fr constant_of(hasher h, uint form, int width) {
    return *(GLOBAL const fr *)(matrices_of(h, form, width) + width);
}

// The state is only ever read as bytes, so it need not be reduced. Nor need the small excess that
// `combine` leaves in an S-box's input.
INLINE fr s_box(fr x) { return fr_mul_loose(x, fr_fourth_power_loose(x)); }

INLINE fr mix_row(hasher h, const fr *state, int row, fr key, int width) {
    return fr_add(combine(h, state, h.matrices + row, width), key);
}

INLINE fr correction_of(const fr *values, int width) { return fr_zero(); }

INLINE fr apply_form(hasher h, const fr *values, uint form, fr correction, int width) {
    return fr_add(combine(h, values, matrices_of(h, form, width), width), constant_of(h, form, width));
}

// All rounds have the same factors, so those of the first serve, and stay in the cache.
INLINE fr partial_round(hasher h, fr *window, uint forms, uint first_forms, fr correction, int width) {
    GLOBAL const byte_matrix *matrices = matrices_of(h, first_forms, width);
    fr x = fr_add(combine(h, window, matrices, width), constant_of(h, forms, width));
    fr feedback = combine(h, window, matrices + width + 1, width - 1);
    slide(window, as_state(h, fr_add_loose(fr_reduced(s_box(x)), feedback)), width);
    return correction;
}

#endif
