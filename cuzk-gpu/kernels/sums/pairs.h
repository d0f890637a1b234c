// Halves a list of points by adding neighbours in affine coordinates.
//
// A thread inverts the denominators of a batch of pairs together, so an addition takes five
// products and a square, where XYZZ takes eight and two. In return every point is read twice
// and a running product is stored, so this pays only on a card with fast memory.

typedef struct __attribute__((aligned(8))) { uint left, right; } entry_pair;

// In round 0 the points are plain and listed by entries; later they are striped and in order.
typedef struct {
    GLOBAL const quad *points;
    GLOBAL const entry_pair *entries;
    bool listed;
} pair_source;

INLINE entry_pair pair_at(pair_source source, uint pair) {
    entry_pair neighbours = {2 * pair, 2 * pair + 1};
    if (source.listed) neighbours = source.entries[pair];
    return neighbours;
}

INLINE fe coordinate_of(pair_source source, uint entry, uint coordinate) {
    return load_coordinate(source.points, entry & ~NEGATIVE, coordinate, !source.listed);
}

INLINE fe with_sign(fe y, uint entry) { return entry & NEGATIVE ? fe_neg(y) : y; }

// Whether the pair may need more than the chord through two distinct points.
INLINE bool is_special(fe left_x, fe right_x, fe run) {
    return fe_may_be_zero(run) | fe_may_be_zero(left_x) | fe_may_be_zero(right_x);
}

enum { CHORD, TANGENT, ONLY_LEFT, ONLY_RIGHT, NOTHING };

// How a special pair adds up. `run` is the difference in x, and becomes the slope's
// denominator, which is one where there is no slope.
INLINE uint classify(entry_pair pair, affine a, affine b, fe *run) {
    uint kind = CHORD;
    if (fe_is_zero(b.y)) kind = ONLY_LEFT;
    else if (fe_is_zero(a.y)) kind = ONLY_RIGHT;
    else if (fe_is_zero(*run)) {
        *run = fe_add(with_sign(a.y, pair.left), with_sign(b.y, pair.right));
        kind = fe_is_zero(*run) ? NOTHING : TANGENT;
    }
    if (kind >= ONLY_LEFT) *run = fe_one();
    return kind;
}

// The product of the denominators of pairs `start`, `start + step`, ... `last`. Each pair's
// place in `out` gets the product of those before it. Loads run a turn ahead of their use.
INLINE fe multiply_runs(GLOBAL quad *out, uint out_first, pair_source source, uint start, uint last, uint step) {
    entry_pair pair = pair_at(source, start), next = pair_at(source, min(start + step, last));
    fe product = fe_one();
    affine a, b;
    a.x = coordinate_of(source, pair.left, 0);
    b.x = coordinate_of(source, pair.right, 0);
    ROLLED for (uint i = start; i <= last; i += step) {
        store_striped(out, out_first + i, 0, product);
        fe run = fe_sub(b.x, a.x);
        if (is_special(a.x, b.x, run)) {
            a.y = coordinate_of(source, pair.left, 1);
            b.y = coordinate_of(source, pair.right, 1);
            classify(pair, a, b, &run);
        }
        pair = next;
        a.x = coordinate_of(source, pair.left, 0);
        b.x = coordinate_of(source, pair.right, 0);
        next = pair_at(source, min(i + 2 * step, last));
        product = fe_mul_loose(product, run);
    }
    return fe_tighten(product);
}

// Goes back over the same pairs, peeling each denominator's inverse off `inverse`, and writes the sums.
INLINE void write_sums(GLOBAL quad *out, uint out_first, pair_source source, uint start, uint last, uint step, fe inverse) {
    entry_pair pair = pair_at(source, last);
    affine a, b;
    a.x = coordinate_of(source, pair.left, 0);
    b.x = coordinate_of(source, pair.right, 0);
    fe before = load_coordinate(out, out_first + last, 0, true);
    ROLLED for (uint i = last;; i -= step) {
        uint following = i > start ? i - step : i;
        entry_pair next = pair_at(source, following);
        a.y = coordinate_of(source, pair.left, 1);
        b.y = coordinate_of(source, pair.right, 1);
        fe over_run = fe_mul_loose(inverse, before), run = fe_sub(b.x, a.x);
        uint kind = CHORD;
        if (is_special(a.x, b.x, run)) kind = classify(pair, a, b, &run);
        inverse = fe_mul_loose(inverse, run);
        a.y = with_sign(a.y, pair.left);
        b.y = with_sign(b.y, pair.right);
        fe rise = fe_sub(b.y, a.y);
        if (kind == TANGENT) {
            fe xx = fe_mul_call(a.x, a.x);
            rise = fe_add(fe_add(xx, xx), xx);
        } else if (kind != CHORD) {
            if (kind == ONLY_RIGHT) a = b;
            if (kind == NOTHING) a.x = a.y = fe_zero();
            store_striped(out, out_first + i, 0, a.x);
            store_striped(out, out_first + i, 1, a.y);
        }
        fe slope = fe_mul_loose(rise, over_run), x = fe_sub(fe_sub(fe_square(slope), a.x), b.x), back = fe_sub(a.x, x);
        if (kind <= TANGENT) store_striped(out, out_first + i, 0, x);
        pair = next;
        a.x = coordinate_of(source, pair.left, 0);
        b.x = coordinate_of(source, pair.right, 0);
        before = load_coordinate(out, out_first + following, 0, true);
        fe y = fe_sub(fe_mul(slope, back), a.y);
        if (kind <= TANGENT) store_striped(out, out_first + i, 1, y);
        if (i == start) break;
    }
}

INLINE void add_batches(GLOBAL quad *out, uint out_first, pair_source source, uint pairs, uint threads, uint batch) {
    // Groups start with batches of different sizes, so that some compute while others fetch.
    uint length = batch * (group_id() % 5 + 1) / 5 + 1;
    ROLLED for (uint start = global_id(); start < pairs; start += length * threads, length = batch) {
        uint last = start + min((pairs - 1 - start) / threads, length - 1) * threads;
        fe inverse = fe_invert(multiply_runs(out, out_first, source, start, last, threads));
        write_sums(out, out_first, source, start, last, threads, inverse);
    }
}

// Round `round`, from 0, on the entries from `first_entry` on, at most `most_entries` of them.
// The sums go to `out`, striped, from point `out_first` on.
BOUNDED_KERNEL(CURVE_GROUP_SIZE, PAIR_GROUPS)
void add_pairs(GLOBAL quad *out, GLOBAL const quad *points, GLOBAL const entry_pair *entries,
               GLOBAL const tally *counts, uint first_entry, uint most_entries, uint round,
               uint out_first, uint threads, uint batch) {
    uint pairs = min(most_entries, max(counts->paired, first_entry) - first_entry) >> (round + 1);
    // Each kind of source gets code of its own, with constant strides.
    pair_source listed = {points, entries + first_entry / 2, true}, striped = {points, entries, false};
    if (round == 0) add_batches(out, out_first, listed, pairs, threads, batch);
    else add_batches(out, out_first, striped, pairs, threads, batch);
}
