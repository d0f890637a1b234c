// One field operation on each pair of elements, so that the arithmetic can be tested alone.
// The cases are in the order of `FieldOp`.
KERNEL void probe(GLOBAL fe *left, GLOBAL const fe *right, uint count, uint operation) {
    if (global_id() >= count) return;
    fe a = left[global_id()], b = right[global_id()];
    switch (operation) {
    case 0: a = fe_add(a, b); break;
    case 1: a = fe_sub(a, b); break;
    case 2: a = fe_neg(a); break;
    case 3: a = fe_mul(a, b); break;
    case 4: a = fe_square(a); break;
    case 5: a = fe_invert(a); break;
    default: a = fe_mul_sub(a, b, b, b);
    }
    left[global_id()] = a;
}
