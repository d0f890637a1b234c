// Number-theoretic transforms, in place, up to ten stages to a pass over memory.
//
// A transform of size m = 2^stages * 2^log_stride is a small transform down each column of
// that matrix, a twiddle on each element, and then a transform of each row. A group holds a
// tile of whole columns in local memory. Interpolation takes the passes in that order, from
// natural to bit-reversed order; evaluation undoes them one by one, so nothing is reordered.
//
// On the coset, coefficient k gains the factor g^k with g^2 = omega. That only changes the
// twiddle of frequency f in column c from omega_m^(f * c) to omega_2m^(f * (2c + 1)).

// The best on an H100 at 2^27: four are 3% slower, and with six, registers spill.
#define NTT_GROUPS 5

#define LOG_TILE 10
#define TILE (1u << LOG_TILE)

// Exponents are of the root of order 2^32, so that they wrap as a uint does. The table holds
// its powers for each value of the high bits, in bit-reversed order.
#define HIGH_BITS 19
#define LOW_MASK ((1u << (32 - HIGH_BITS)) - 1)

// Then come its powers for the low bits, and the twiddles of a tile's blocks, for evaluation and
// then for interpolation. These are as `fr_mul_stored` takes them. Where only a root's negative
// can be stored so, NEGATIVE is set in the top limb of the first multiple.
#define LOW_ROOTS (1u << HIGH_BITS)
#define BLOCK_ROOTS (LOW_ROOTS + 2 * (LOW_MASK + 1))

// Halves of elements are stored apart, which keeps neighbouring threads on separate banks.
typedef struct __attribute__((aligned(16))) { uint limb[FR_LIMBS / 2]; } half_fr;

INLINE fr tile_get(LOCAL const half_fr *tile, uint slot) {
    half_fr low = tile[slot], high = tile[TILE + slot];
    fr a;
    UNROLLED for (int i = 0; i < FR_LIMBS / 2; i++) {
        a.limb[i] = low.limb[i];
        a.limb[i + FR_LIMBS / 2] = high.limb[i];
    }
    return a;
}

INLINE void tile_set(LOCAL half_fr *tile, uint slot, fr a) {
    half_fr low, high;
    UNROLLED for (int i = 0; i < FR_LIMBS / 2; i++) {
        low.limb[i] = a.limb[i];
        high.limb[i] = a.limb[i + FR_LIMBS / 2];
    }
    tile[slot] = low;
    tile[TILE + slot] = high;
}

INLINE uint reversed(uint index, uint bits) { return reverse_bits(index) >> 1 >> (31 - bits); }

typedef struct { uint stages, log_stride, log_columns, coset; } ntt_pass;

// Slots run through the tile row by row. Columns are numbered on through all the matrices.
INLINE uint column_of(ntt_pass pass, uint slot) {
    return (group_id() << pass.log_columns) + (slot & ((1u << pass.log_columns) - 1));
}

INLINE uint address_of(ntt_pass pass, uint slot) {
    uint column = column_of(pass, slot), row = slot >> pass.log_columns;
    uint matrix = column >> pass.log_stride;
    return (((matrix << pass.stages) + row) << pass.log_stride) + (column & ((1u << pass.log_stride) - 1));
}

INLINE uint is_negated(GLOBAL const fr *root) { return root->limb[FR_LIMBS - 1] / NEGATIVE; }

INLINE fr times_root(fr a, GLOBAL const fr *root) {
    fr shifted = root[0];
    shifted.limb[FR_LIMBS - 1] &= ~NEGATIVE;
    return fr_mul_stored(a, shifted, root[1]);
}

// `direction` is 1 or, for the inverse twiddle, -1.
INLINE fr twiddle(GLOBAL const fr *roots, ntt_pass pass, uint slot, uint direction) {
    uint log_size = pass.stages + pass.log_stride;
    uint frequency = reversed(slot >> pass.log_columns, pass.stages);
    uint column = column_of(pass, slot) & ((1u << pass.log_stride) - 1);
    uint exponent = direction * frequency * (2 * column + pass.coset) << (31 - log_size);
    uint high = reverse_bits(exponent & ~LOW_MASK);
    if (log_size + pass.coset <= HIGH_BITS) return roots[high];
    // A high root's neighbour is its negative.
    GLOBAL const fr *low = roots + LOW_ROOTS + 2 * (exponent & LOW_MASK);
    return times_root(roots[high ^ is_negated(low)], low);
}

// The twiddle comes first. With the element loaded beside it, registers would spill.
INLINE fr twiddled(LOCAL const half_fr *tile, GLOBAL const fr *roots, ntt_pass pass, uint slot, uint direction) {
    if (pass.log_stride == 0 && !pass.coset) return tile_get(tile, slot);
    fr root = twiddle(roots, pass, slot, direction);
    return fr_mul(tile_get(tile, slot), root);
}

INLINE GLOBAL const fr *block_root(GLOBAL const fr *roots, uint block, bool inverse) {
    return roots + BLOCK_ROOTS + inverse * TILE + 2 * block;
}

// The distance between a butterfly's ends if its twiddle is stored negated, and otherwise zero.
// Swapping the ends makes up for the sign.
INLINE uint swap_for(GLOBAL const fr *root, uint log_span) { return is_negated(root) << log_span; }

// A short vector is loaded over and over, so that no load waits for a branch.
INLINE void load_tile(LOCAL half_fr *tile, VECTOR(data), ntt_pass pass, uint slots) {
    UNROLLED for (uint turn = 0; turn < TILE / GROUP_SIZE; turn++) {
        uint slot = turn * GROUP_SIZE + local_id();
        tile_set(tile, slot, AT(data, address_of(pass, slot & (slots - 1))));
    }
}

// Butterflies share a twiddle by blocks. That of block 0 is one, and whole warps skip it.
INLINE void interpolate_tile(LOCAL half_fr *tile, GLOBAL const fr *roots, uint log_columns, uint log_tile) {
    BARRIER();
    ROLLED for (uint log_span = log_tile; log_span-- > log_columns;) {
        UNROLLED for (uint turn = 0; turn < TILE / 2 / GROUP_SIZE; turn++) {
            uint pair = turn * GROUP_SIZE + local_id();
            if (2 * pair >= 1u << log_tile) break;
            uint block = pair >> log_span, low = pair + (block << log_span), high = low + (1u << log_span);
            GLOBAL const fr *root = block_root(roots, block, true);
            uint swap = swap_for(root, log_span);
            fr v = tile_get(tile, high);
            if (block > 0) v = times_root(v, root);
            fr u = tile_get(tile, low);
            tile_set(tile, low + swap, fr_add(u, v));
            tile_set(tile, high - swap, fr_sub(u, v));
        }
        BARRIER();
    }
}

INLINE void evaluate_tile(LOCAL half_fr *tile, GLOBAL const fr *roots, uint log_columns, uint log_tile) {
    BARRIER();
    ROLLED for (uint log_span = log_columns; log_span < log_tile; log_span++) {
        UNROLLED for (uint turn = 0; turn < TILE / 2 / GROUP_SIZE; turn++) {
            uint pair = turn * GROUP_SIZE + local_id();
            if (2 * pair >= 1u << log_tile) break;
            uint block = pair >> log_span, low = pair + (block << log_span), high = low + (1u << log_span);
            GLOBAL const fr *root = block_root(roots, block, false);
            uint swap = swap_for(root, log_span);
            fr u = tile_get(tile, low + swap), v = tile_get(tile, high - swap);
            tile_set(tile, low, fr_add(u, v));
            v = fr_sub(u, v);
            if (block > 0) v = times_root(v, root);
            tile_set(tile, high, v);
        }
        BARRIER();
    }
}

// One pass of interpolation, without the division by the size.
BOUNDED_KERNEL(GROUP_SIZE, NTT_GROUPS)
void interpolate_pass(VECTOR(data), VECTOR(other), GLOBAL const fr *roots, uint stages,
                      uint log_stride, uint log_tile, flag on_coset, flag times_other) {
    SHARED half_fr tile[2 * TILE];
    ntt_pass pass = {stages, log_stride, log_tile - stages, on_coset};
    uint slots = 1u << log_tile;
    if (times_other) {
        ROLLED for (uint slot = local_id(); slot < slots; slot += GROUP_SIZE) {
            tile_set(tile, slot, fr_mul(AT(data, address_of(pass, slot)), AT(other, address_of(pass, slot))));
        }
    } else {
        load_tile(tile, data_lower, data_upper, data_split, pass, slots);
    }
    interpolate_tile(tile, roots, pass.log_columns, log_tile);
    ROLLED for (uint slot = local_id(); slot < slots; slot += GROUP_SIZE) {
        AT(data, address_of(pass, slot)) = twiddled(tile, roots, pass, slot, -1);
    }
}

// One pass of evaluation.
BOUNDED_KERNEL(GROUP_SIZE, NTT_GROUPS)
void evaluate_pass(VECTOR(data), GLOBAL const fr *roots, uint stages, uint log_stride,
                   uint log_tile, flag on_coset) {
    SHARED half_fr tile[2 * TILE];
    ntt_pass pass = {stages, log_stride, log_tile - stages, on_coset};
    uint slots = 1u << log_tile;
    load_tile(tile, data_lower, data_upper, data_split, pass, slots);
    ROLLED for (uint slot = local_id(); slot < slots; slot += GROUP_SIZE) {
        tile_set(tile, slot, twiddled(tile, roots, pass, slot, 1));
    }
    evaluate_tile(tile, roots, pass.log_columns, log_tile);
    for (uint slot = local_id(); slot < slots; slot += GROUP_SIZE) AT(data, address_of(pass, slot)) = tile_get(tile, slot);
}

// The last pass of an interpolation, then coefficient j times j, then the first pass of an
// evaluation. The result is 2^32 times too small.
BOUNDED_KERNEL(GROUP_SIZE, NTT_GROUPS)
void differentiate_pass(VECTOR(data), GLOBAL const fr *roots, uint log_tile, uint log_size) {
    SHARED half_fr tile[2 * TILE];
    ntt_pass pass = {log_tile, 0, 0, 0};
    uint slots = 1u << log_tile;
    load_tile(tile, data_lower, data_upper, data_split, pass, slots);
    interpolate_tile(tile, roots, 0, log_tile);
    ROLLED for (uint slot = local_id(); slot < slots; slot += GROUP_SIZE) {
        tile_set(tile, slot, fr_mul_limb(tile_get(tile, slot), reversed(address_of(pass, slot), log_size)));
    }
    evaluate_tile(tile, roots, 0, log_tile);
    for (uint slot = local_id(); slot < slots; slot += GROUP_SIZE) AT(data, address_of(pass, slot)) = tile_get(tile, slot);
}

KERNEL void copy_start(GLOBAL fr *out, VECTOR(data), uint count) {
    if (global_id() < count) out[global_id()] = AT(data, global_id());
}

// For `count` elements from `first` on: data * other or, unless `multiply`, data * factor - other.
KERNEL void merge_piece(VECTOR(data), GLOBAL const fr *other, fr factor, uint first, uint count, flag multiply) {
    if (global_id() >= count) return;
    fr own = AT(data, first + global_id()), theirs = other[global_id()];
    AT(data, first + global_id()) = multiply ? fr_mul(own, theirs) : fr_sub(fr_mul(own, factor), theirs);
}

// Reversing an index's bits swaps its EDGE lowest bits with its highest, and reverses the middle.
#define EDGE 4

// Moves the `edge` bits above the lowest `edge` to the top of a number of `bits` bits.
INLINE uint to_edges(uint index, uint edge, uint bits) {
    uint mask = (1u << edge) - 1;
    return (index >> edge & mask) << (bits - edge) | index >> 2 * edge << edge | (index & mask);
}

// d = c * factor - d, moved from bit-reversed to natural order in place.
//
// A group swaps two squares of elements, those with some middle bits and with their reverse,
// so that it both reads and writes in runs. Groups that run together share memory pages.
KERNEL void subtract_reversed(VECTOR(d), VECTOR(c), fr factor, uint log_size) {
    SHARED fr squares[2 << 2 * EDGE];
    uint edge = min((uint)EDGE, log_size / 2), middle_bits = log_size - 2 * edge, area = 1u << 2 * edge;
    uint middle = to_edges(group_id(), min(3u, middle_bits / 2), middle_bits);
    uint mirror = reversed(middle, middle_bits);
    uint slots = middle > mirror ? 0 : middle == mirror ? area : 2 * area;
    for (uint slot = local_id(); slot < slots; slot += GROUP_SIZE) {
        uint i = to_edges(slot & (area - 1), edge, log_size) | (slot < area ? middle : mirror) << edge;
        squares[slot] = fr_sub(fr_mul(AT(c, i), factor), AT(d, i));
    }
    BARRIER();
    for (uint slot = local_id(); slot < slots; slot += GROUP_SIZE) {
        uint i = to_edges(slot & (area - 1), edge, log_size) | (slot < area ? mirror : middle) << edge;
        AT(d, i) = squares[(slot & area) | reversed(slot & (area - 1), 2 * edge)];
    }
}
