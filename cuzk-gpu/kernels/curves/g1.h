// G1 is y^2 = x^3 + 4 over the base field. `fe` is the field of a unit's coordinates.

typedef fp fe;
#define fe_zero fp_zero
#define fe_one fp_one
#define fe_is_zero fp_is_zero
#define fe_add fp_add
#define fe_sub fp_sub
#define fe_neg fp_neg
#define fe_mul fp_mul
#define fe_mul_call fp_mul_call
#define fe_square fp_square
#define fe_mul_loose fp_mul_loose
#define fe_square_loose fp_square_loose
#define fe_tighten fp_tighten
#define fe_may_be_zero fp_may_be_zero
#define fe_invert fp_invert
#define fe_decode fp_decode
#define fe_encode fp_encode

OUTLINED fe fe_mul_loose_call(fe a, fe b) { return fp_mul_loose(a, b); }

INLINE fe fe_mul_sub(fe a, fe b, fe c, fe d) { return fp_mul_add(a, b, fp_neg(c), d); }

INLINE fe curve_b() {
    fe two = fp_add(fp_one(), fp_one());
    return fp_add(two, two);
}

// The word that holds an encoded point's flags.
#define FLAG_WORD(x) (x).limb[0]

// Groups of add_pairs on a compute unit: the best of 2, 3 and 4 on an H100.
#define PAIR_GROUPS 4
