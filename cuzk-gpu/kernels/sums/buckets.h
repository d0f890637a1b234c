// The curve arithmetic of the bucket method: filling the buckets, and reducing them.

// Two groups of 128 threads keep an H100's multipliers as busy as three, and nothing spills.
#define GROUPS_PER_UNIT 2

// The hot kernel. Tasks come longest first, so that neighbouring threads finish together.
// The `sums` are striped, and the `points` plain.
BOUNDED_KERNEL(CURVE_GROUP_SIZE, GROUPS_PER_UNIT)
void accumulate(GLOBAL xyzz *buckets, GLOBAL xyzz *partials, GLOBAL const quad *sums, GLOBAL const quad *points,
                GLOBAL const uint *entries, GLOBAL const task *tasks, GLOBAL const tally *counts) {
    if (global_id() >= counts->tasks) return;
    task own = tasks[global_id()];
    GLOBAL xyzz *slot = own.slot & PARTIAL ? partials + (own.slot & ~PARTIAL) : buckets + own.slot;
    xyzz sum = xyzz_identity();
    if (!(own.slot & PARTIAL)) sum = *slot;
    // The entries come first, and each is fetched a turn ahead.
    uint listed = own.lengths % SUM_UNIT, length = listed + own.lengths / SUM_UNIT;
    uint next = listed > 0 ? entries[own.first_entry] : 0;
    ROLLED for (uint i = 0; i < length; i++) {
        bool striped = i >= listed;
        uint entry = striped ? own.first_sum + i - listed : next;
        affine point = load_point(striped ? sums : points, entry & ~NEGATIVE, striped);
        if (i + 1 < listed) {
            next = entries[own.first_entry + i + 1];
            PREFETCH((GLOBAL const affine *)points + (next & ~NEGATIVE));
        }
        if (entry & NEGATIVE) point.y = fe_neg(point.y);
        sum = xyzz_add_affine(sum, point);
    }
    *slot = sum;
}

// Adds each split bucket's partial sums to it, one group of threads to a bucket.
KERNEL void join_splits(GLOBAL xyzz *buckets, GLOBAL xyzz *partials,
                        GLOBAL const split_bucket *splits, GLOBAL const tally *counts, uint groups) {
    for (uint index = group_id(); index < counts->splits; index += groups) {
        split_bucket split = splits[index];
        GLOBAL xyzz *piece = partials + split.first_partial;
        for (uint left = split.pieces; left > 1; left = (left + 1) / 2) {
            for (uint i = local_id(); i < left / 2; i += CURVE_GROUP_SIZE) {
                xyzz_add_to(piece + i, piece + i + (left + 1) / 2);
            }
            BARRIER();
        }
        if (local_id() == 0) xyzz_add_to(buckets + split.bucket, piece);
    }
}

// One step of reducing `windows` windows of 2^log_size buckets each, from bucket `first`.
//
// Folding a window's upper half onto its lower half leaves, in the upper half, the buckets
// whose top index bit is set. Each later step folds the lower region again, and every region
// left behind too. After the step with log_half = 0, bucket 2^j holds the sum of the buckets
// with bit j set, and bucket 0 the sum of all: two additions a bucket, one to a thread.
BOUNDED_KERNEL(CURVE_GROUP_SIZE, GROUPS_PER_UNIT)
void fold(GLOBAL xyzz *buckets, uint first, uint windows, uint log_size, uint log_half) {
    uint regions = log_size - log_half, job = global_id() >> log_half;
    uint window = job / regions, region = job % regions;
    if (window >= windows) return;
    uint start = region == 0 ? 0 : 1u << (log_half + region);
    GLOBAL xyzz *lower = buckets + first + (window << log_size) + start;
    lower += global_id() & ((1u << log_half) - 1);
    xyzz_add_to(lower, lower + (1u << log_half));
}

// Writes the listed buckets in Jacobian form, with Z = ZZ, which is how blst keeps points.
KERNEL void gather(GLOBAL fe *out, GLOBAL const xyzz *buckets, GLOBAL const uint *list, uint count) {
    if (global_id() >= count) return;
    GLOBAL const xyzz *point = buckets + list[global_id()];
    out += 3 * global_id();
    out[0] = fe_mul_call(point->x, point->zz);
    out[1] = fe_mul_call(point->y, point->zzz);
    out[2] = fe_tighten(point->zz);
}
