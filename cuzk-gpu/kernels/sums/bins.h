// Sorts terms by bucket in two passes, each of which writes in runs.
//
// The first pass files them in bins of 2^log_bin buckets, and the second in the buckets. In both,
// a group orders a tile in local memory, and claims a run for each key with one atomic addition.
// Sums do not depend on order, so nothing needs a prefix sum.

// The keys that a group tells apart at once, which is also the most bins.
#define LOG_KEYS 11
#define KEYS (1u << LOG_KEYS)
#define NO_KEY 0xffffffffu

// With the counters, a tile fills a group's local memory. A larger one writes longer runs.
#define TERMS_PER_THREAD (LOCAL_KIB >= 48 ? 24 : 15)
#define SORT_TILE (TERMS_PER_THREAD * GROUP_SIZE)

// Few registers, so that a group fits beside those that add.
#define SORT_GROUPS 3

typedef struct __attribute__((aligned(8))) { uint bucket, entry; } binned_term;

// A bucket's entries from place `end` on are singles, and lie `shift` places further.
typedef struct __attribute__((aligned(8))) { uint end, shift; } paired_run;

typedef struct {
    uint counters[KEYS], words[SORT_TILE], total;
    unsigned short tags[SORT_TILE];
} tile_space;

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

INLINE void clear_counters(LOCAL uint *counters, uint keys) {
    for (uint key = local_id(); key < keys; key += GROUP_SIZE) counters[key] = 0;
    BARRIER();
}

INLINE void add_counters(GLOBAL uint *sizes, LOCAL const uint *counters, uint keys) {
    BARRIER();
    for (uint key = local_id(); key < keys; key += GROUP_SIZE) {
        if (counters[key] > 0) atomic_add(sizes + key, counters[key]);
    }
}

// Puts each thread's words and tags in `space`, in runs by key, and gives their number. Keys
// from `keys` on are left out. Afterwards a word's slot plus its key's counter is the place that
// it has claimed from `cursors`.
INLINE uint order_tile(LOCAL tile_space *space, GLOBAL uint *cursors, uint keys,
                       const uint *key, const uint *word, const uint *tag) {
    BARRIER();
    if (local_id() == 0) space->total = 0;
    clear_counters(space->counters, keys);
    UNROLLED for (uint k = 0; k < TERMS_PER_THREAD; k++) {
        if (key[k] < keys) atomic_add(space->counters + key[k], 1u);
    }
    BARRIER();

    // A thread lays out the runs of every GROUP_SIZE-th key.
    uint size[KEYS / GROUP_SIZE], place[KEYS / GROUP_SIZE], own = 0;
    UNROLLED for (uint k = 0; k < KEYS / GROUP_SIZE; k++) {
        uint run = k * GROUP_SIZE + local_id();
        size[k] = run < keys ? space->counters[run] : 0;
        place[k] = size[k] > 0 ? atomic_add(cursors + run, size[k]) : 0;
        own += size[k];
    }
    uint slot = atomic_add(&space->total, own);
    UNROLLED for (uint k = 0; k < KEYS / GROUP_SIZE; k++) {
        slot += size[k];
        if (size[k] > 0) space->counters[k * GROUP_SIZE + local_id()] = slot;
    }
    BARRIER();

    // Each run is filled from its end, which leaves its counter at its first slot.
    UNROLLED for (uint k = 0; k < TERMS_PER_THREAD; k++) {
        if (key[k] >= keys) continue;
        slot = atomic_add(space->counters + key[k], (uint)-1) - 1;
        space->words[slot] = word[k];
        space->tags[slot] = tag[k];
    }
    BARRIER();
    UNROLLED for (uint k = 0; k < KEYS / GROUP_SIZE; k++) {
        LOCAL uint *counter = space->counters + k * GROUP_SIZE + local_id();
        if (k * GROUP_SIZE + local_id() < keys) *counter = place[k] - *counter;
    }
    BARRIER();
    return space->total;
}

// Replaces each bin's size with the place of its first term, and keeps a copy of that.
KERNEL void place_bins(GLOBAL uint *bin_sizes, GLOBAL uint *bin_starts, GLOBAL tally *counts, uint bins) {
    SHARED uint shared_total;
    uint bin = global_id();
    uint first = claim(&counts->terms, bin < bins ? bin_sizes[bin] : 0, &shared_total);
    if (bin < bins) bin_sizes[bin] = bin_starts[bin] = first;
}

// The first pass, over `count` digits for each of `windows`. Term i's point is first_point + i
// or, if `listed`, list[i].
BOUNDED_KERNEL(GROUP_SIZE, SORT_GROUPS)
void fill_bins(GLOBAL binned_term *terms, GLOBAL uint *cursors, GLOBAL const uint *digits,
               GLOBAL const uint *list, flag listed, uint first_point, uint count,
               uint windows, uint bins, uint log_bin, uint groups) {
    SHARED tile_space space;
    uint tiles = (count + SORT_TILE - 1) / SORT_TILE;
    ROLLED for (uint job = group_id(); job < windows * tiles; job += groups) {
        uint start = job % tiles * SORT_TILE;
        GLOBAL const uint *tile = digits + job / tiles * count + start;
        uint bin[TERMS_PER_THREAD], digit[TERMS_PER_THREAD], index[TERMS_PER_THREAD];
        UNROLLED for (uint k = 0; k < TERMS_PER_THREAD; k++) {
            index[k] = k * GROUP_SIZE + local_id();
            digit[k] = start + index[k] < count ? tile[index[k]] : ZERO_DIGIT;
            bin[k] = (digit[k] & ~NEGATIVE) >> log_bin;
        }
        uint total = order_tile(&space, cursors, bins, bin, digit, index);
        for (uint slot = local_id(); slot < total; slot += GROUP_SIZE) {
            uint word = space.words[slot], i = start + space.tags[slot];
            binned_term term = {word & ~NEGATIVE, (word & NEGATIVE) | (listed ? list[i] : first_point + i)};
            terms[slot + space.counters[term.bucket >> log_bin]] = term;
        }
    }
}

// The second pass takes a tile in pieces, one for each bin that has terms in it. There is a piece
// from the start of each bin and one from the start of each tile, and both end with the tile. A
// bin of more than KEYS buckets is taken in parts.
typedef struct {
    GLOBAL const binned_term *terms;
    GLOBAL const uint *bin_starts;
    uint count, bins, log_bin, log_keys;
} binned_list;

INLINE uint pieces_of(binned_list list) {
    return (list.bins + (list.count + SORT_TILE - 1) / SORT_TILE) << (list.log_bin - list.log_keys);
}

// Gives the piece's first bucket. Keys count from that, so other bins' are out of range.
INLINE uint load_piece(binned_list list, uint piece, uint *key, uint *entry) {
    uint log_parts = list.log_bin - list.log_keys, bin = piece >> log_parts, start, end;
    if (bin < list.bins) {
        start = list.bin_starts[bin];
        end = (start + SORT_TILE - 1) / SORT_TILE * SORT_TILE;
    } else {
        start = (bin - list.bins) * SORT_TILE;
        end = start + SORT_TILE;
        bin = list.terms[start].bucket >> list.log_bin;
    }
    uint first = (bin << list.log_bin) + ((piece & ((1u << log_parts) - 1)) << list.log_keys);
    UNROLLED for (uint k = 0; k < TERMS_PER_THREAD; k++) {
        uint i = start + k * GROUP_SIZE + local_id();
        binned_term term = {NO_KEY, 0};
        if (i < min(end, list.count)) term = list.terms[i];
        key[k] = term.bucket - first;
        entry[k] = term.entry;
    }
    return first;
}

KERNEL void count_buckets(GLOBAL uint *sizes, GLOBAL const binned_term *terms, GLOBAL const uint *bin_starts,
                          GLOBAL const tally *counts, uint bins, uint log_bin, uint groups) {
    SHARED uint counters[KEYS];
    binned_list list = {terms, bin_starts, counts->terms, bins, log_bin, min(log_bin, (uint)LOG_KEYS)};
    uint keys = 1u << list.log_keys;
    ROLLED for (uint piece = group_id(); piece < pieces_of(list); piece += groups) {
        uint key[TERMS_PER_THREAD], entry[TERMS_PER_THREAD];
        uint first = load_piece(list, piece, key, entry);
        clear_counters(counters, keys);
        UNROLLED for (uint k = 0; k < TERMS_PER_THREAD; k++) {
            if (key[k] < keys) atomic_add(counters + key[k], 1u);
        }
        add_counters(sizes + first, counters, keys);
    }
}

// The second pass. Unless `paired`, there are no `runs`.
BOUNDED_KERNEL(GROUP_SIZE, SORT_GROUPS)
void fill_buckets(GLOBAL uint *entries, GLOBAL uint *cursors, GLOBAL const paired_run *runs, flag paired,
                  GLOBAL const binned_term *terms, GLOBAL const uint *bin_starts,
                  GLOBAL const tally *counts, uint bins, uint log_bin, uint groups) {
    SHARED tile_space space;
    binned_list list = {terms, bin_starts, counts->terms, bins, log_bin, min(log_bin, (uint)LOG_KEYS)};
    ROLLED for (uint piece = group_id(); piece < pieces_of(list); piece += groups) {
        uint key[TERMS_PER_THREAD], entry[TERMS_PER_THREAD];
        uint first = load_piece(list, piece, key, entry);
        uint total = order_tile(&space, cursors + first, 1u << list.log_keys, key, entry, key);
        // All the runs are fetched before the first is needed.
        paired_run run[TERMS_PER_THREAD];
        UNROLLED for (uint k = 0; k < TERMS_PER_THREAD; k++) {
            uint slot = k * GROUP_SIZE + local_id();
            run[k].end = run[k].shift = 0;
            if (paired && slot < total) run[k] = runs[first + space.tags[slot]];
        }
        UNROLLED for (uint k = 0; k < TERMS_PER_THREAD; k++) {
            uint slot = k * GROUP_SIZE + local_id();
            if (slot >= total) continue;
            uint place = slot + space.counters[space.tags[slot]];
            entries[place < run[k].end ? place : place + run[k].shift] = space.words[slot];
        }
    }
}
