// Cuts scalars into signed digits.
//
// The windows cover 255 bits: the first `wider` have `width + 1` bits and the rest `width`.
// A window of w bits has a bucket for each magnitude from 1 to 2^(w - 1). A `bias`, which has the
// top bit of each window set, is first added to the scalar. Each digit is then its window's bits
// less 2^(w - 1), so no window carries into the next.

typedef struct { uint first_bit, bits, first_bucket; } window;

INLINE window window_at(uint index, uint width, uint wider) {
    uint widened = min(index, wider);
    window own = {index * width + widened, width + (index < wider), (index + widened) << (width - 1)};
    return own;
}

// A window lies within these two limbs.
INLINE uint low_limb(window own) { return own.first_bit / 32; }
INLINE uint high_limb(window own) { return (own.first_bit + own.bits - 1) / 32; }

INLINE uint digit_in(window own, uint low, uint high) {
    uint middle = 1u << (own.bits - 1);
    uint value = (uint)(((ulong)high << 32 | low) >> own.first_bit % 32) & (2 * middle - 1);
    if (value == middle) return ZERO_DIGIT;
    return own.first_bucket - 1 + (value > middle ? value - middle : NEGATIVE + middle - value);
}

// An index that is not a constant would move the scalar out of the registers.
INLINE uint digit_of(fr biased, window own) {
    uint low = 0, high = 0;
    UNROLLED for (uint k = 0; k < FR_LIMBS; k++) {
        if (k == low_limb(own)) low = biased.limb[k];
        if (k == high_limb(own)) high = biased.limb[k];
    }
    return digit_in(own, low, high);
}

INLINE void count_digit(LOCAL uint *counters, uint digit, uint log_bin) {
    if (digit != ZERO_DIGIT) atomic_add(counters + ((digit & ~NEGATIVE) >> log_bin), 1u);
}

// In a sliced vector, each run of GROUP_SIZE scalars holds all their first limbs, then all their
// second, and so on. A window then reads one or two limbs of a scalar, and not all eight.
INLINE GLOBAL uint *sliced_limb(VECTOR(scalars), uint sliced, uint scalar, uint limb) {
    uint run = scalar / GROUP_SIZE * GROUP_SIZE;
    uint word = limb * min(sliced - run, (uint)GROUP_SIZE) + scalar % GROUP_SIZE;
    return AT(scalars, run + word / FR_LIMBS).limb + word % FR_LIMBS;
}

// Adds the bias to the limbs of the first `sliced` scalars, and slices them in place.
KERNEL void slice_scalars(VECTOR(scalars), fr bias, uint sliced) {
    uint i = global_id();
    fr biased = bias;
    if (i < sliced) biased = fr_add(AT(scalars, i), bias);
    BARRIER();
    if (i >= sliced) return;
    UNROLLED for (uint k = 0; k < FR_LIMBS; k++) {
        *sliced_limb(scalars_lower, scalars_upper, scalars_split, sliced, i, k) = biased.limb[k];
    }
}

// The terms whose limbs a thread fetches at once.
#define LOADS_PER_THREAD 8

// Writes the digits of windows `first_window` to `end_window`, window by window, and counts each
// bin's. Buckets are numbered from the first of these windows. Term i has scalar first_scalar + i.
KERNEL void count_sliced(GLOBAL uint *digits, GLOBAL uint *bin_sizes, VECTOR(scalars), uint sliced,
                         uint first_scalar, uint count, uint width, uint wider, uint first_window,
                         uint end_window, uint bins, uint log_bin, uint groups) {
    SHARED uint counters[KEYS];
    clear_counters(counters, bins);
    const uint tile = LOADS_PER_THREAD * GROUP_SIZE;
    ROLLED for (uint index = first_window; index < end_window; index++, digits += count) {
        window own = window_at(index, width, wider);
        own.first_bucket -= window_at(first_window, width, wider).first_bucket;
        ROLLED for (uint start = group_id() * tile + local_id(); start < count; start += groups * tile) {
            uint low[LOADS_PER_THREAD], high[LOADS_PER_THREAD];
            UNROLLED for (uint k = 0; k < LOADS_PER_THREAD; k++) {
                uint i = first_scalar + min(start + k * GROUP_SIZE, count - 1);
                low[k] = *sliced_limb(scalars_lower, scalars_upper, scalars_split, sliced, i, low_limb(own));
                high[k] = *sliced_limb(scalars_lower, scalars_upper, scalars_split, sliced, i, high_limb(own));
            }
            UNROLLED for (uint k = 0; k < LOADS_PER_THREAD; k++) {
                if (start + k * GROUP_SIZE >= count) break;
                uint digit = digit_in(own, low[k], high[k]);
                count_digit(counters, digit, log_bin);
                digits[start + k * GROUP_SIZE] = digit;
            }
        }
    }
    add_counters(bin_sizes, counters, bins);
}

// The same where term i has the value of scalars[list[i]], which is not sliced.
KERNEL void count_listed(GLOBAL uint *digits, GLOBAL uint *bin_sizes, VECTOR(scalars), GLOBAL const uint *list,
                         fr bias, uint count, uint width, uint wider, uint first_window, uint end_window,
                         uint bins, uint log_bin, uint groups) {
    SHARED uint counters[KEYS];
    clear_counters(counters, bins);
    // The load runs a turn ahead of its use.
    uint step = groups * GROUP_SIZE;
    fr next = AT(scalars, list[min(global_id(), count - 1)]);
    ROLLED for (uint i = global_id(); i < count; i += step) {
        fr scalar = next;
        next = AT(scalars, list[min(i + step, count - 1)]);
        fr biased = fr_add(fr_to_integer(scalar), bias);
        ROLLED for (uint index = first_window; index < end_window; index++) {
            window own = window_at(index, width, wider);
            own.first_bucket -= window_at(first_window, width, wider).first_bucket;
            uint digit = digit_of(biased, own);
            count_digit(counters, digit, log_bin);
            digits[(index - first_window) * count + i] = digit;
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
                        GLOBAL const fr *scalars, fr bias, uint count, uint width, uint wider, uint windows) {
    uint i = global_id();
    if (i >= count) return;
    if (i == 0) counts->tasks = count;
    fr biased = fr_add(fr_to_integer(scalars[i]), bias);
    task own = {PARTIAL | i, 0, i * windows, 0};
    for (uint index = 0; index < windows; index++) {
        uint digit = digit_of(biased, window_at(index, width, wider));
        if (digit != ZERO_DIGIT) entries[own.first_entry + own.lengths++] = digit;
    }
    tasks[i] = own;
}
