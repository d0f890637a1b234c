// A counting sort of terms into buckets, and of the buckets into tasks by length.
//
// Sums do not depend on order, so no prefix sum is needed: each group of threads claims
// its stretch of a list with one atomic addition.

// Claims `amount` places from `counter` for each thread of the group, and gives the first.
INLINE uint claim(GLOBAL uint *counter, uint amount, LOCAL uint *shared_total) {
    if (local_id() == 0) *shared_total = 0;
    BARRIER();
    uint before = atomic_add(shared_total, amount);
    BARRIER();
    if (local_id() == 0) *shared_total = atomic_add(counter, *shared_total);
    BARRIER();
    return *shared_total + before;
}

// A bucket of `size` entries is cut into full tasks of length `limit`, and a last one of
// 1 to `limit` entries.
INLINE uint full_tasks(uint size, uint limit) { return size == 0 ? 0 : (size - 1) / limit; }

// Counts the group's tasks by length in `local_counts`, then exchanges each count for that
// many places from `by_length`. `last` and `full` get this thread's offsets in those places.
INLINE void claim_tasks(GLOBAL uint *by_length, LOCAL uint *local_counts, uint size, uint limit,
                        uint *last, uint *full) {
    for (uint length = local_id(); length <= limit; length += GROUP_SIZE) local_counts[length] = 0;
    BARRIER();
    uint pieces = full_tasks(size, limit);
    if (size > 0) *last = atomic_add(local_counts + size - pieces * limit, 1u);
    if (pieces > 0) *full = atomic_add(local_counts + limit, pieces);
    BARRIER();
    for (uint length = local_id(); length <= limit; length += GROUP_SIZE) {
        if (local_counts[length] > 0) local_counts[length] = atomic_add(by_length + length, local_counts[length]);
    }
    BARRIER();
}

// What is left of `size` entries, padded, after `rounds` rounds of adding pairs.
INLINE uint halved(uint size, uint rounds) { return (size + (1u << rounds) - 1) >> rounds; }

INLINE void pad(GLOBAL uint *entries, uint size, uint rounds) {
    for (uint i = size; i < halved(size, rounds) << rounds; i++) entries[i] = NO_ENTRY;
}

KERNEL void count_tasks(GLOBAL tally *counts, GLOBAL const uint *sizes, uint buckets, uint limit, uint rounds) {
    SHARED uint local_counts[MAX_TASK_LENGTH + 1];
    uint last, full, size = global_id() < buckets ? halved(sizes[global_id()], rounds) : 0;
    claim_tasks(counts->by_length, local_counts, size, limit, &last, &full);
}

// Turns the number of tasks of each length into the place of the first, longest first.
KERNEL void order_tasks(GLOBAL tally *counts, uint limit) {
    SHARED uint numbers[MAX_TASK_LENGTH + 1];
    for (uint length = local_id(); length <= limit; length += GROUP_SIZE) numbers[length] = counts->by_length[length];
    BARRIER();
    for (uint length = local_id(); length <= limit; length += GROUP_SIZE) {
        uint longer = 0;
        for (uint other = length + 1; other <= limit; other++) longer += numbers[other];
        counts->by_length[length] = longer;
        if (length == 0) counts->tasks = longer;
    }
}

// Writes the tasks that follow `rounds` rounds of adding pairs, pads the buckets for those
// rounds, and replaces each bucket's size with the place of its first entry.
KERNEL void write_tasks(GLOBAL task *tasks, GLOBAL split_bucket *splits, GLOBAL tally *counts,
                        GLOBAL uint *entries, GLOBAL uint *sizes, uint buckets, uint first_slot,
                        uint limit, uint rounds) {
    SHARED uint places[MAX_TASK_LENGTH + 1];
    SHARED uint shared_total;
    uint bucket = global_id(), last = 0, full = 0, terms = bucket < buckets ? sizes[bucket] : 0;
    uint size = halved(terms, rounds), first = claim(&counts->entries, size << rounds, &shared_total);
    claim_tasks(counts->by_length, places, size, limit, &last, &full);
    if (size == 0) return;
    sizes[bucket] = first;
    pad(entries + first, terms, rounds);
    first >>= rounds;
    uint pieces = full_tasks(size, limit), slot = first_slot + bucket;
    if (pieces > 0) {
        split_bucket split = {slot, atomic_add(&counts->partials, pieces + 1), pieces + 1};
        splits[atomic_add(&counts->splits, 1u)] = split;
        slot = PARTIAL | split.first_partial;
    }
    for (uint piece = 0; piece < pieces; piece++) {
        task whole = {first + piece * limit, limit, slot + piece};
        tasks[places[limit] + full + piece] = whole;
    }
    task rest = {first + pieces * limit, size - pieces * limit, slot + pieces};
    tasks[places[rest.length] + last] = rest;
}

// Each thread keeps this many loads, and then atomics, in flight.
#define DIGITS_PER_THREAD 8

// Files the terms whose bucket is one of `buckets` from `first` on, and whose digits start at
// `first_digit`. Term i's point is first_point + i or, if `listed`, list[i]. Taking few
// buckets at a time lets the cache merge the writes.
KERNEL void scatter(GLOBAL uint *entries, GLOBAL uint *cursors, GLOBAL const uint *digits,
                    GLOBAL const uint *list, flag listed, uint first_point, uint count,
                    uint first_digit, uint first, uint buckets, uint threads) {
    uint start = group_id() * GROUP_SIZE * DIGITS_PER_THREAD + local_id();
    ROLLED for (; start < count; start += threads * DIGITS_PER_THREAD) {
        uint digit[DIGITS_PER_THREAD], place[DIGITS_PER_THREAD];
        UNROLLED for (uint k = 0; k < DIGITS_PER_THREAD; k++) {
            uint i = start + k * GROUP_SIZE;
            digit[k] = i < count ? digits[first_digit + i] : ZERO_DIGIT;
        }
        UNROLLED for (uint k = 0; k < DIGITS_PER_THREAD; k++) {
            uint bucket = digit[k] & ~NEGATIVE;
            if (bucket - first < buckets) place[k] = atomic_add(cursors + bucket, 1u);
        }
        UNROLLED for (uint k = 0; k < DIGITS_PER_THREAD; k++) {
            uint i = start + k * GROUP_SIZE, bucket = digit[k] & ~NEGATIVE;
            if (bucket - first < buckets) entries[place[k]] = (digit[k] & NEGATIVE) | (listed ? list[i] : first_point + i);
        }
    }
}
