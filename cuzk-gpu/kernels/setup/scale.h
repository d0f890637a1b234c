// Multiples of G1 points, each by a scalar of its own, for preparing keys.
//
// With z for the curve's parameter, z^2 times (x, y) is (beta * x, -y), which costs one
// product. So the host splits each scalar as low + high * z^2, and the two halves share their
// 124 doublings. Each half has 32 digits from -8 to 7, stored as nibbles that are 8 too large.

#define HALF_WORDS 4
typedef struct { uint low[HALF_WORDS], high[HALF_WORDS]; } split_scalar;

// A cube root of one, in Montgomery form.
#define FP_BETA \
    {0x798a64e8, 0x30f1361b, 0x7ece5a2a, 0xf3b8ddab, 0xc61577f7, 0x16a8ca3a, \
     0x74fd029b, 0xc26a2ff8, 0x60701c6e, 0x3636b766, 0x241b6160, 0x051ba4ab}

// x = X / Z^2 and y = Y / Z^3, which double in seven products where XYZZ takes nine.
typedef struct { fe x, y, z; } jacobian;

// Products are calls, for the instruction cache. With a doubling's inlined, an H100 is 30% slower.
OUTLINED fe fe_square_call(fe a) { return fe_square(a); }

INLINE fe twice(fe a) { return fe_add(a, a); }

INLINE jacobian jacobian_double(jacobian a) {
    fe xx = fe_square_call(a.x), slope = fe_add(twice(xx), xx), two_yy = twice(fe_square_call(a.y));
    fe s = twice(fe_mul_call(a.x, two_yy));
    a.z = twice(fe_mul_call(a.y, a.z));
    a.x = fe_sub(fe_square_call(slope), twice(s));
    a.y = fe_sub(fe_mul_call(slope, fe_sub(s, a.x)), twice(fe_square_call(two_yy)));
    return a;
}

OUTLINED jacobian jacobian_double_call(jacobian a) { return jacobian_double(a); }

// `b` is not the identity. Opposite points give Z = 0 by the formula itself.
INLINE jacobian jacobian_add_affine(jacobian a, affine b) {
    jacobian sum = {b.x, b.y, fe_one()};
    if (fe_is_zero(a.z)) return sum;
    fe zz = fe_square_call(a.z), run = fe_sub(fe_mul_call(b.x, zz), a.x);
    fe rise = fe_sub(fe_mul_call(b.y, fe_mul_call(zz, a.z)), a.y);
    if (fe_is_zero(run) && fe_is_zero(rise)) return jacobian_double_call(sum);
    fe run2 = fe_square_call(run), run3 = fe_mul_call(run, run2), q = fe_mul_call(a.x, run2);
    sum.z = fe_mul_call(a.z, run);
    sum.x = fe_sub(fe_sub(fe_square_call(rise), run3), twice(q));
    sum.y = fe_mul_sub(rise, fe_sub(q, sum.x), a.y, run3);
    return sum;
}

// Each thread has a table of 1 to at most 8 times its point. An entry holds x, y and beta * x,
// and while the table is made, X, Y, Z and the product of the Zs before it.
#define TABLE_ENTRIES 8
typedef struct { fe x, y, z, before; } table_entry;

// The table lies in global memory. On the stack, it would make a driver reserve as much for
// every thread that the card can hold.
OUTLINED void make_table(GLOBAL table_entry *table, affine point, uint entries) {
    const fe beta = {FP_BETA};
    jacobian multiple = {fe_zero(), fe_zero(), fe_zero()};
    fe product = fe_one();
    ROLLED for (uint i = 0; i < entries; i++) {
        multiple = jacobian_add_affine(multiple, point);
        table_entry entry = {multiple.x, multiple.y, multiple.z, product};
        table[i] = entry;
        product = fe_mul_call(product, multiple.z);
    }
    fe inverse = fe_invert(product);
    ROLLED for (uint i = entries; i-- > 0;) {
        fe over_z = fe_mul_call(inverse, table[i].before), over_zz = fe_square_call(over_z);
        inverse = fe_mul_call(inverse, table[i].z);
        table[i].x = fe_mul_call(table[i].x, over_zz);
        table[i].y = fe_mul_call(table[i].y, fe_mul_call(over_zz, over_z));
        table[i].z = fe_mul_call(table[i].x, beta);
    }
}

// Digits 2i and 2i + 1 are the ith of the low half and of the high half.
#define DIGITS (2 * 8 * HALF_WORDS)

INLINE int digit_of(GLOBAL const split_scalar *scalar, uint index) {
    uint nibble = index / 2;
    return (int)((index % 2 ? scalar->high : scalar->low)[nibble / 8] >> nibble % 8 * 4 & 15) - 8;
}

// `*point *= scalar`. No formula here uses the curve's constant, so X and Y are taken as an
// affine point of an isomorphic curve, and ZZ and ZZZ bring the result back from it.
INLINE void scale(GLOBAL xyzz *point, GLOBAL const split_scalar *scalar, GLOBAL table_entry *table) {
    uint largest = 0, digits = 0;
    ROLLED for (uint index = 0; index < DIGITS; index++) {
        uint magnitude = abs(digit_of(scalar, index));
        largest = max(largest, magnitude);
        if (magnitude > 0) digits = index + 1;
    }
    if (fe_is_zero(point->zz) || (digits == 1 && digit_of(scalar, 0) == 1)) return;
    affine base = {point->x, point->y};
    make_table(table, base, largest);
    jacobian sum = {fe_zero(), fe_zero(), fe_zero()};
    ROLLED for (uint index = DIGITS; index-- > 0;) {
        uint is_high = index % 2;
        if (is_high && !fe_is_zero(sum.z)) {
            ROLLED for (uint i = 0; i < 4; i++) sum = jacobian_double(sum);
        }
        int digit = digit_of(scalar, index);
        if (digit == 0) continue;
        GLOBAL const table_entry *entry = table + abs(digit) - 1;
        affine addend = {*(is_high ? &entry->z : &entry->x), entry->y};
        if ((digit < 0) != is_high) addend.y = fe_neg(addend.y);
        sum = jacobian_add_affine(sum, addend);
    }
    fe zz = fe_square_call(sum.z), zzz = fe_mul_call(zz, sum.z);
    *point = xyzz_of(sum.x, sum.y, fe_mul_call(zz, point->zz), fe_mul_call(zzz, point->zzz));
}

// Groups on a compute unit: the best of 2, 3 and 4 on an H100.
#define SCALE_GROUPS 4

// out[i] = points[list[2i]] * scalars[list[2i + 1]]. There is a table for each of `threads`.
BOUNDED_KERNEL(CURVE_GROUP_SIZE, SCALE_GROUPS)
void scale_points(GLOBAL xyzz *out, GLOBAL const quad *points, GLOBAL const uint *list,
                  GLOBAL const split_scalar *scalars, GLOBAL table_entry *tables, uint count, uint threads) {
    ROLLED for (uint i = global_id(); i < count; i += threads) {
        out[i] = xyzz_add_affine(xyzz_identity(), load_point(points, list[2 * i], false));
        scale(out + i, scalars + list[2 * i + 1], tables + TABLE_ENTRIES * global_id());
    }
}

// Takes u and v to u + v and u - v.
OUTLINED void butterfly(GLOBAL xyzz *u, GLOBAL xyzz *v) {
    xyzz_add_to(u, v);
    *v = xyzz_double(*v);
    v->y = fe_neg(v->y);
    xyzz_add_to(v, u);
}

// Each block is `parts` runs of 2^log_run points, and has `parts - 1` twiddles, by which its runs
// after the first are multiplied. Two runs then get a butterfly. Four get two stages of them,
// between which the last run is multiplied by `ratio`.
BOUNDED_KERNEL(CURVE_GROUP_SIZE, SCALE_GROUPS)
void point_butterflies(GLOBAL xyzz *points, GLOBAL const split_scalar *twiddles, GLOBAL const split_scalar *ratio,
                       GLOBAL table_entry *tables, uint count, uint parts, uint log_run, uint threads) {
    ROLLED for (uint i = global_id(); i < count / parts; i += threads) {
        uint first_twiddle = (parts - 1) * (i >> log_run), run = 1u << log_run;
        GLOBAL xyzz *first = points + i + (first_twiddle << log_run);
        // One loop, so that `scale` is compiled once.
        ROLLED for (uint turn = 0; turn < (parts == 2 ? 1 : 4); turn++) {
            if (turn == 3) {
                butterfly(first, first + 2 * run);
                butterfly(first + run, first + 3 * run);
            }
            GLOBAL const split_scalar *scalar = turn == 3 ? ratio : twiddles + first_twiddle + turn;
            scale(first + min(turn + 1, 3u) * run, scalar, tables + TABLE_ENTRIES * global_id());
        }
        ROLLED for (uint part = 0; part < parts; part += 2) butterfly(first + part * run, first + (part + 1) * run);
    }
}
