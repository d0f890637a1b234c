// Between a key file's uncompressed points and a plain list of affine points in Montgomery form.

// The identity is this flag in the first byte, and zeros.
#define INFINITY_FLAG 0x40u

// Decodes in place. `last_bad` is raised to one more than the index of any bad point.
KERNEL void decode(GLOBAL affine *points, uint count, uint first_index, GLOBAL uint *last_bad) {
    if (global_id() >= count) return;
    affine point = points[global_id()];
    bool infinite = FLAG_WORD(point.x) == INFINITY_FLAG, valid = true;
    if (infinite) {
        FLAG_WORD(point.x) = 0;
        valid = fe_is_zero(point.x) && fe_is_zero(point.y);
    } else {
        point.x = fe_decode(point.x, &valid);
        point.y = fe_decode(point.y, &valid);
        fe right = fe_add(fe_mul_call(fe_mul_call(point.x, point.x), point.x), curve_b());
        valid &= fe_is_zero(fe_sub(fe_mul_call(point.y, point.y), right));
    }
    if (!valid) atomic_max(last_bad, first_index + global_id() + 1);
    store_plain(points, global_id(), point);
}

KERNEL void encode(GLOBAL affine *points, uint count) {
    if (global_id() >= count) return;
    affine point = load_point((GLOBAL const quad *)points, global_id(), false);
    bool infinite = fe_is_zero(point.x) && fe_is_zero(point.y);
    point.x = fe_encode(point.x);
    point.y = fe_encode(point.y);
    if (infinite) FLAG_WORD(point.x) = INFINITY_FLAG;
    points[global_id()] = point;
}

// Makes points affine. Each thread takes every `threads`-th point and inverts once for all
// of them, keeping the running products in `out` meanwhile.
KERNEL void normalize_points(GLOBAL affine *out, GLOBAL const xyzz *points, uint count, uint threads) {
    if (global_id() >= threads) return;
    fe product = fe_one();
    uint i = global_id();
    for (; i < count; i += threads) {
        out[i].x = product;
        if (!fe_is_zero(points[i].zz)) product = fe_mul_call(product, points[i].zzz);
    }
    fe inverse = fe_invert(product);
    while (i > global_id()) {
        i -= threads;
        affine point = {fe_zero(), fe_zero()};
        if (!fe_is_zero(points[i].zz)) {
            fe over_zzz = fe_mul_call(inverse, out[i].x), over_z = fe_mul_call(over_zzz, points[i].zz);
            inverse = fe_mul_call(inverse, points[i].zzz);
            point.x = fe_mul_call(points[i].x, fe_mul_call(over_z, over_z));
            point.y = fe_mul_call(points[i].y, over_zzz);
        }
        store_plain(out, i, point);
    }
}
