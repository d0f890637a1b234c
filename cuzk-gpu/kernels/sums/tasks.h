// What the sorting kernels hand to the adding kernels.

// An entry is the index of a point, with this bit set if it is to be subtracted.
#define NEGATIVE 0x80000000u

// Pads a bucket to a whole number of pairs, and adds nothing.
#define NO_ENTRY 0xffffffffu

// One thread's work: add entries `first` to `first + length` to a slot.
typedef struct { uint first, length, slot; } task;

// Marks a slot that is a fresh partial sum, not a bucket.
#define PARTIAL 0x80000000u

// A bucket too long for one thread, whose pieces are summed in consecutive partial sums.
typedef struct { uint bucket, first_partial, pieces; } split_bucket;

#define MAX_TASK_LENGTH 256

// Zeroed before each sort.
typedef struct {
    uint tasks, entries, partials, splits;
    // For each length, first the number of tasks, then the next place in their list.
    uint by_length[MAX_TASK_LENGTH + 1];
} tally;
