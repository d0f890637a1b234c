// Gives each bucket its places in the list of entries, and sorts the buckets into tasks by length.
//
// Rounds of pairs take a bucket's entries in blocks of 2^rounds, and leave one sum of each block.
// The entries that fill no block are singles. A task adds up both.

// A bucket with `size` things to add is cut into full tasks of length `limit`, and a last one of
// length 1 to `limit`.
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

typedef struct { uint sums, singles; } addends;

INLINE addends addends_of(GLOBAL const uint *sizes, uint buckets, uint rounds) {
    uint terms = global_id() < buckets ? sizes[global_id()] : 0;
    uint sums = rounds > 0 ? terms >> rounds : 0;
    addends own = {sums, terms - (sums << rounds)};
    return own;
}

KERNEL void count_tasks(GLOBAL tally *counts, GLOBAL const uint *sizes, uint buckets, uint limit, uint rounds) {
    SHARED uint local_counts[MAX_TASK_LENGTH + 1];
    addends own = addends_of(sizes, buckets, rounds);
    uint last, full;
    claim_tasks(counts->by_length, local_counts, own.sums + own.singles, limit, &last, &full);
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

// The task for `length` of a bucket's addends, from number `skipped` on.
INLINE task task_of(uint slot, uint first_sum, uint first_single, addends own, uint skipped, uint length) {
    uint skipped_sums = min(skipped, own.sums), sums = min(length, own.sums - skipped_sums);
    task part = {slot, first_sum + skipped_sums, first_single + skipped - skipped_sums, sums * SUM_UNIT + length - sums};
    return part;
}

// Writes the tasks that follow `rounds` rounds of adding pairs, and replaces each bucket's size
// with the place of its first entry, in a list that has room for `capacity`.
KERNEL void write_tasks(GLOBAL task *tasks, GLOBAL split_bucket *splits, GLOBAL tally *counts,
                        GLOBAL uint *sizes, GLOBAL paired_run *runs, uint buckets, uint first_slot,
                        uint capacity, uint limit, uint rounds) {
    SHARED uint places[MAX_TASK_LENGTH + 1];
    SHARED uint shared_totals[2];
    addends own = addends_of(sizes, buckets, rounds);
    uint bucket = global_id(), size = own.sums + own.singles, paired = own.sums << rounds, last = 0, full = 0;
    uint first_paired = claim(&counts->paired, paired, shared_totals);
    uint first_single = capacity - own.singles - claim(&counts->singles, own.singles, shared_totals + 1);
    claim_tasks(counts->by_length, places, size, limit, &last, &full);
    if (size == 0) return;
    sizes[bucket] = rounds > 0 ? first_paired : first_single;
    paired_run run = {first_paired + paired, first_single - first_paired - paired};
    if (rounds > 0) runs[bucket] = run;

    uint pieces = full_tasks(size, limit), slot = first_slot + bucket;
    if (pieces > 0) {
        split_bucket split = {slot, atomic_add(&counts->partials, pieces + 1), pieces + 1};
        splits[atomic_add(&counts->splits, 1u)] = split;
        slot = PARTIAL | split.first_partial;
    }
    for (uint piece = 0; piece <= pieces; piece++) {
        uint length = min(limit, size - piece * limit);
        uint place = places[length] + (piece < pieces ? full + piece : last);
        tasks[place] = task_of(slot + piece, first_paired >> rounds, first_single, own, piece * limit, length);
    }
}
