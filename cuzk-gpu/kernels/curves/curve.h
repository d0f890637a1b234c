// Point addition in XYZZ coordinates: x = X / ZZ and y = Y / ZZZ, with ZZ^3 = ZZZ^2.
// Every case is handled: equal points, opposite points and the identity.
//
// Products are calls. Inlined, an addition outgrows an H100's instruction cache and is 4% slower.

// (0, 0) stands for the identity. Both curves have an odd order, so no other point has y = 0.
typedef struct { fe x, y; } affine;

// ZZ = 0 is the identity, so zeroed memory holds identities. Otherwise ZZ and ZZZ are loose.
typedef struct { fe x, y, zz, zzz; } xyzz;

// A list of affine points is either plain or striped. Plain, the points at odd places have y before
// x, so that an x of G1 never straddles two 64-byte lines of memory. Striped, each run of STRIPE
// points has the first 16 bytes of each, then the next 16, and so on, which suits neighbouring threads.
#define STRIPE 32
typedef struct __attribute__((aligned(16))) { uint word[4]; } quad;
#define FE_QUADS (sizeof(fe) / sizeof(quad))
typedef union { fe value; quad quads[FE_QUADS]; } fe_in_quads;

// The place of a point's first quad.
INLINE ulong quad_index(uint point, bool striped) {
    uint lane = striped ? point % STRIPE : 0;
    return (ulong)(point - lane) * 2 * FE_QUADS + lane;
}

INLINE fe load_coordinate(GLOBAL const quad *points, uint point, uint coordinate, bool striped) {
    fe_in_quads element;
    points += quad_index(point, striped);
    if (!striped) coordinate ^= point % 2;
    UNROLLED for (uint k = 0; k < FE_QUADS; k++) element.quads[k] = points[(coordinate * FE_QUADS + k) * (striped ? STRIPE : 1)];
    return element.value;
}

INLINE affine load_point(GLOBAL const quad *points, uint point, bool striped) {
    affine loaded = {load_coordinate(points, point, 0, striped), load_coordinate(points, point, 1, striped)};
    return loaded;
}

INLINE void store_plain(GLOBAL affine *points, uint point, affine value) {
    GLOBAL fe *coordinates = (GLOBAL fe *)(points + point);
    coordinates[point % 2] = value.x;
    coordinates[1 - point % 2] = value.y;
}

INLINE void store_striped(GLOBAL quad *points, uint point, uint coordinate, fe value) {
    fe_in_quads element = {value};
    points += quad_index(point, true);
    UNROLLED for (uint k = 0; k < FE_QUADS; k++) points[(coordinate * FE_QUADS + k) * STRIPE] = element.quads[k];
}

INLINE xyzz xyzz_of(fe x, fe y, fe zz, fe zzz) {
    xyzz point = {x, y, zz, zzz};
    return point;
}

INLINE xyzz xyzz_identity() { return xyzz_of(fe_zero(), fe_zero(), fe_zero(), fe_zero()); }

OUTLINED xyzz xyzz_double(xyzz a) {
    fe u = fe_add(a.y, a.y), uu = fe_mul_call(u, u), uuu = fe_mul_call(u, uu);
    fe s = fe_mul_call(a.x, uu), xx = fe_mul_call(a.x, a.x), slope = fe_add(fe_add(xx, xx), xx);
    fe x = fe_sub(fe_sub(fe_mul_call(slope, slope), s), s);
    fe y = fe_sub(fe_mul_call(slope, fe_sub(s, x)), fe_mul_call(uuu, a.y));
    return xyzz_of(x, y, fe_mul_call(a.zz, uu), fe_mul_call(a.zzz, uuu));
}

// The sum of `a` and the point that lies `run` and `rise` from it, which are loose and over a's denominators.
INLINE xyzz xyzz_chord(xyzz a, fe run, fe rise) {
    if (fe_may_be_zero(run) && fe_is_zero(fe_tighten(run))) {
        return fe_is_zero(fe_tighten(rise)) ? xyzz_double(a) : xyzz_identity();
    }
    fe run2 = fe_square_loose(run), run3 = fe_tighten(fe_mul_loose_call(run, run2));
    fe zz = fe_mul_loose_call(a.zz, run2), zzz = fe_mul_loose_call(a.zzz, run3);
    fe q = fe_tighten(fe_mul_loose_call(a.x, run2));
    fe x = fe_sub(fe_sub(fe_sub(fe_square(rise), run3), q), q);
    return xyzz_of(x, fe_mul_sub(rise, fe_sub(q, x), a.y, run3), zz, zzz);
}

// Eight products and two squares.
INLINE xyzz xyzz_add_affine(xyzz a, affine b) {
    if (fe_is_zero(b.y)) return a;
    if (fe_is_zero(a.zz)) return xyzz_of(b.x, b.y, fe_one(), fe_one());
    return xyzz_chord(a, fe_sub(fe_mul_loose_call(b.x, a.zz), a.x), fe_sub(fe_mul_loose_call(b.y, a.zzz), a.y));
}

// `*a += *b`, in twelve products and two squares.
OUTLINED void xyzz_add_to(GLOBAL xyzz *a, GLOBAL const xyzz *b) {
    if (fe_is_zero(b->zz)) return;
    if (fe_is_zero(a->zz)) {
        *a = *b;
        return;
    }
    fe x = fe_tighten(fe_mul_loose_call(a->x, b->zz)), run = fe_sub(fe_mul_loose_call(b->x, a->zz), x);
    fe y = fe_tighten(fe_mul_loose_call(a->y, b->zzz)), rise = fe_sub(fe_mul_loose_call(b->y, a->zzz), y);
    *a = xyzz_chord(xyzz_of(x, y, fe_mul_loose_call(a->zz, b->zz), fe_mul_loose_call(a->zzz, b->zzz)), run, rise);
}
