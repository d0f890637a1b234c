// What the sorting kernels hand to the adding kernels.

// An entry is the index of a point, with this bit set if it is to be subtracted.
#define NEGATIVE 0x80000000u

// A digit is a bucket number and the NEGATIVE bit, or this.
#define ZERO_DIGIT 0xffffffffu

// One thread's work: to add to a slot the points of some entries, and some sums that rounds
// of pairs have made. `lengths` is the number of sums times SUM_UNIT, plus that of entries.
typedef struct __attribute__((aligned(16))) { uint slot, first_sum, first_entry, lengths; } task;
#define SUM_UNIT 0x10000u

// Marks a slot that is a fresh partial sum, not a bucket.
#define PARTIAL 0x80000000u

// A bucket too long for one thread, whose pieces are summed in consecutive partial sums.
typedef struct { uint bucket, first_partial, pieces; } split_bucket;

#define MAX_TASK_LENGTH 256

// Zeroed before each sort. Of its `terms`, the `paired` have their entries at the start of the
// list, and the `singles` at the end.
typedef struct {
    uint terms, paired, singles, tasks, partials, splits;
    // For each length, first the number of tasks, then the next place in their list.
    uint by_length[MAX_TASK_LENGTH + 1];
} tally;
