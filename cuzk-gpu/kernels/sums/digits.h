// Cuts scalars into signed digits.
//
// The windows cover 255 bits: the first `wider` have `width + 1` bits and the rest `width`.
// A window of w bits has a bucket for each magnitude from 1 to 2^(w - 1). A scalar above half
// the modulus is negated first; its bit 254 is then clear, so the top window never carries.

typedef struct { fr rest; uint sign, carry; } digit_reader;

INLINE digit_reader read_digits(fr integer) {
    fr negated = fr_neg(integer);
    // Either is below 2^254 when their top limbs tie.
    bool negate = negated.limb[FR_LIMBS - 1] < integer.limb[FR_LIMBS - 1];
    digit_reader reader = {integer, negate ? NEGATIVE : 0, 0};
    if (negate) reader.rest = negated;
    return reader;
}

INLINE uint first_bucket(uint window, uint width, uint wider) {
    return (window + min(window, wider)) << (width - 1);
}

// Drops 1 to 32 bits. A window whose top bit is set gives a negative digit and carries one,
// so the carry depends on that bit alone, and windows can be skipped.
INLINE void shift_out(digit_reader *reader, uint bits) {
    reader->carry = reader->rest.limb[0] >> (bits - 1) & 1;
    UNROLLED for (int i = 0; i < FR_LIMBS; i++) {
        ulong above = i + 1 < FR_LIMBS ? reader->rest.limb[i + 1] : 0;
        reader->rest.limb[i] = (uint)((above << 32 | reader->rest.limb[i]) >> bits);
    }
}

INLINE void skip_digits(digit_reader *reader, uint bits) {
    ROLLED for (; bits > 32; bits -= 32) shift_out(reader, 32);
    if (bits > 0) shift_out(reader, bits);
}

INLINE uint next_digit(digit_reader *reader, uint window, uint width, uint wider) {
    uint bits = width + (window < wider), range = 1u << bits;
    uint value = (reader->rest.limb[0] & (range - 1)) + reader->carry;
    shift_out(reader, bits);
    uint magnitude = reader->carry ? range - value : value;
    if (magnitude == 0) return ZERO_DIGIT;
    uint sign = reader->sign ^ (reader->carry ? NEGATIVE : 0);
    return sign | (first_bucket(window, width, wider) + magnitude - 1);
}

INLINE void count_digit(LOCAL uint *counters, uint digit, uint log_bin) {
    if (digit != ZERO_DIGIT) atomic_add(counters + ((digit & ~NEGATIVE) >> log_bin), 1u);
}

// Writes the digits of windows `first_window` to `end_window`, window by window, and counts
// each bin's. Buckets are numbered from the first of these windows. Term i's scalar is
// the limbs of scalars[first_scalar + i] as they are or, if `listed`, the value of scalars[list[i]].
KERNEL void count_digits(GLOBAL uint *digits, GLOBAL uint *bin_sizes, VECTOR(scalars),
                         GLOBAL const uint *list, flag listed, uint first_scalar, uint count,
                         uint width, uint wider, uint first_window, uint end_window,
                         uint bins, uint log_bin, uint groups) {
    SHARED uint counters[KEYS];
    clear_counters(counters, bins);
    // The load runs a turn ahead of its use.
    uint step = groups * GROUP_SIZE, ahead = min(global_id(), count - 1);
    fr next = AT(scalars, listed ? list[ahead] : first_scalar + ahead);
    ROLLED for (uint i = global_id(); i < count; i += step) {
        fr scalar = next;
        ahead = min(i + step, count - 1);
        next = AT(scalars, listed ? list[ahead] : first_scalar + ahead);
        digit_reader reader = read_digits(listed ? fr_to_integer(scalar) : scalar);
        skip_digits(&reader, first_window * width + min(first_window, wider));
        ROLLED for (uint window = first_window; window < end_window; window++) {
            uint digit = next_digit(&reader, window, width, wider);
            if (digit != ZERO_DIGIT) digit -= first_bucket(first_window, width, wider);
            count_digit(counters, digit, log_bin);
            digits[(window - first_window) * count + i] = digit;
        }
    }
    add_counters(bin_sizes, counters, bins);
}

// The same for digits that are given, of which those equal to `nothing` add nothing. Each run
// of 2^log_run terms has 2^bits buckets to itself.
KERNEL void count_given(GLOBAL uint *digits, GLOBAL uint *bin_sizes, GLOBAL const uint *given, uint count,
                        uint nothing, uint log_run, uint bits, uint bins, uint log_bin, uint groups) {
    SHARED uint counters[KEYS];
    clear_counters(counters, bins);
    ROLLED for (uint i = global_id(); i < count; i += groups * GROUP_SIZE) {
        uint digit = given[i] == nothing ? ZERO_DIGIT : given[i] | i >> log_run << bits;
        count_digit(counters, digit, log_bin);
        digits[i] = digit;
    }
    add_counters(bin_sizes, counters, bins);
}

#define CENSUS_RUN 16384

// Counts the scalars other than zero in each run of CENSUS_RUN, a group to a run.
KERNEL void count_scalars(GLOBAL uint *counts, VECTOR(scalars), uint count) {
    uint found = 0, end = min(count, (group_id() + 1) * CENSUS_RUN);
    for (uint i = group_id() * CENSUS_RUN + local_id(); i < end; i += GROUP_SIZE) {
        fr scalar = AT(scalars, i);
        uint any = 0;
        UNROLLED for (int k = 0; k < FR_LIMBS; k++) any |= scalar.limb[k];
        found += any != 0;
    }
    atomic_add(counts + group_id(), found);
}

// For a fixed base whose table has a point for each bucket: one task for each scalar, which
// adds up the table points that its digits name.
KERNEL void table_tasks(GLOBAL task *tasks, GLOBAL uint *entries, GLOBAL tally *counts,
                        GLOBAL const fr *scalars, uint count, uint width, uint wider, uint windows) {
    uint i = global_id();
    if (i >= count) return;
    if (i == 0) counts->tasks = count;
    digit_reader reader = read_digits(fr_to_integer(scalars[i]));
    task own = {PARTIAL | i, 0, i * windows, 0};
    for (uint window = 0; window < windows; window++) {
        uint digit = next_digit(&reader, window, width, wider);
        if (digit != ZERO_DIGIT) entries[own.first_entry + own.lengths++] = digit;
    }
    tasks[i] = own;
}
