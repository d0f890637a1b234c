// What Poseidon's other files share.

#define MAX_WIDTH 12

// The bound is fixed, since some compilers unroll a function's loops before they inline it.
#define EACH(j, count) UNROLLED for (int j = 0; j < MAX_WIDTH; j++) if (j < (count))

// A product by a constant, as a matrix of 32 by 32 bytes. tensor.h has the layout.
typedef struct __attribute__((aligned(16))) { uint word[256]; } byte_matrix;

// Where a warp's threads hand values to one another. The last four words keep the banks apart.
typedef struct __attribute__((aligned(16))) { uint word[20]; } mailbox;

// `matrices` has one for each entry of `mix`, and then one for each entry of `table`.
typedef struct {
    GLOBAL const fr *table;
    GLOBAL const ulong *mix;
    GLOBAL const byte_matrix *matrices;
    LOCAL mailbox *mailboxes;
} hasher;

// The window takes in its newest value, and drops its oldest. The mask changes nothing, but ptxas
// would make plain copies by way of other registers, and spill.
INLINE void slide(fr *window, fr newest, int width) {
    EACH(j, width - 1) {
        UNROLLED for (int i = 0; i < FR_LIMBS; i++) {
            window[width - 1 - j].limb[i] = window[width - 2 - j].limb[i] & HIDDEN_MINUS_ONE;
        }
    }
    window[0] = newest;
}
