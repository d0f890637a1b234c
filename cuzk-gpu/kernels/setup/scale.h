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

// Each thread has a table of 1 to 8 times its point. An entry holds x, y and beta * x, and
// while the table is made, X, Y, Z and the product of the Zs before it.
#define TABLE_ENTRIES 8
typedef struct { fe x, y, z, before; } table_entry;

// The table lies in global memory. On the stack, it would make a driver reserve as much for
// every thread that the card can hold.
OUTLINED void make_table(GLOBAL table_entry *table, affine point) {
    const fe beta = {FP_BETA};
    jacobian multiple = {fe_zero(), fe_zero(), fe_zero()};
    fe product = fe_one();
    ROLLED for (uint i = 0; i < TABLE_ENTRIES; i++) {
        multiple = jacobian_add_affine(multiple, point);
        table_entry entry = {multiple.x, multiple.y, multiple.z, product};
        table[i] = entry;
        product = fe_mul_call(product, multiple.z);
    }
    fe inverse = fe_invert(product);
    ROLLED for (uint i = TABLE_ENTRIES; i-- > 0;) {
        fe over_z = fe_mul_call(inverse, table[i].before), over_zz = fe_square_call(over_z);
        inverse = fe_mul_call(inverse, table[i].z);
        table[i].x = fe_mul_call(table[i].x, over_zz);
        table[i].y = fe_mul_call(table[i].y, fe_mul_call(over_zz, over_z));
        table[i].z = fe_mul_call(table[i].x, beta);
    }
}

INLINE xyzz scaled(affine point, GLOBAL const split_scalar *scalar, GLOBAL table_entry *table) {
    if (fe_is_zero(point.x) && fe_is_zero(point.y)) return xyzz_identity();
    uint beyond_one = scalar->low[0] ^ 0x88888889u;
    for (uint i = 0; i < HALF_WORDS; i++) beyond_one |= scalar->high[i] ^ 0x88888888u;
    for (uint i = 1; i < HALF_WORDS; i++) beyond_one |= scalar->low[i] ^ 0x88888888u;
    if (beyond_one == 0) return xyzz_of(point.x, point.y, fe_one(), fe_one());
    make_table(table, point);
    jacobian sum = {fe_zero(), fe_zero(), fe_zero()};
    ROLLED for (uint turn = 2 * 8 * HALF_WORDS; turn-- > 0;) {
        uint nibble = turn / 2, is_high = turn % 2;
        if (is_high && !fe_is_zero(sum.z)) {
            ROLLED for (uint i = 0; i < 4; i++) sum = jacobian_double(sum);
        }
        int digit = (int)((is_high ? scalar->high : scalar->low)[nibble / 8] >> nibble % 8 * 4 & 15) - 8;
        if (digit == 0) continue;
        GLOBAL const table_entry *entry = table + abs(digit) - 1;
        affine addend = {*(is_high ? &entry->z : &entry->x), entry->y};
        if ((digit < 0) != is_high) addend.y = fe_neg(addend.y);
        sum = jacobian_add_affine(sum, addend);
    }
    fe zz = fe_square_call(sum.z);
    return xyzz_of(sum.x, sum.y, zz, fe_mul_call(zz, sum.z));
}

// Groups on a compute unit.
#define SCALE_GROUPS 3

// out[i] = points[list[2i]] * scalars[list[2i + 1]]. There is a table for each of `threads`.
BOUNDED_KERNEL(CURVE_GROUP_SIZE, SCALE_GROUPS)
void scale_points(GLOBAL xyzz *out, GLOBAL const affine *points, GLOBAL const uint *list,
                  GLOBAL const split_scalar *scalars, GLOBAL table_entry *tables, uint count, uint threads) {
    ROLLED for (uint i = global_id(); i < count; i += threads) {
        out[i] = scaled(points[list[2 * i]], scalars + list[2 * i + 1], tables + TABLE_ENTRIES * global_id());
    }
}

// Takes the halves u and v of each block of 2^(log_half + 1) points to u + t * v and u - t * v,
// where t is the block's twiddle.
BOUNDED_KERNEL(CURVE_GROUP_SIZE, SCALE_GROUPS)
void point_butterflies(GLOBAL xyzz *out, GLOBAL const affine *points, GLOBAL const split_scalar *twiddles,
                       GLOBAL table_entry *tables, uint pairs, uint log_half, uint threads) {
    ROLLED for (uint pair = global_id(); pair < pairs; pair += threads) {
        uint block = pair >> log_half, low = pair + (block << log_half);
        xyzz product = scaled(points[low + (1u << log_half)], twiddles + block, tables + TABLE_ENTRIES * global_id());
        ROLLED for (uint side = 0; side < 2; side++) {
            out[low + (side << log_half)] = xyzz_add_affine(product, points[low]);
            product.y = fe_neg(product.y);
        }
    }
}
