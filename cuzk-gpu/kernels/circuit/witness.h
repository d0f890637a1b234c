// Kernels that read the packed witness: a bitmap of ones, a bitmap of wide variables with
// the number of them before each word, and the wide values.
//
// They are given a window on it, which starts at word `first_word` and at wide value
// `first_value`. A selection is always whole.

INLINE uint rank_in(ulong word, ulong bit) { return count_bits(word & (bit - 1)); }

// Lists the points and values of the selected wide variables from `first` to `end`, and adds
// their number to `listed`. Points are counted from `first_point`.
KERNEL void select_wide(GLOBAL uint *points, GLOBAL uint *values, GLOBAL uint *listed,
                        GLOBAL const ulong *selected, GLOBAL const uint *selected_ranks,
                        GLOBAL const ulong *wide, GLOBAL const uint *wide_ranks, uint first_word,
                        uint first_value, uint first, uint end, uint first_point) {
    SHARED uint shared_total;
    uint word = first / 64 + global_id();
    ulong members = 0, own = 0;
    if (word <= (end - 1) / 64) {
        members = selected[word];
        own = members & wide[word - first_word];
        if (word == first / 64) own &= ~(ulong)0 << first % 64;
        if (word == (end - 1) / 64) own &= ~(ulong)0 >> (63 - (end - 1) % 64);
    }
    uint at = claim(listed, count_bits(own), &shared_total);
    for (; own != 0; own &= own - 1) {
        ulong bit = own & -own;
        points[at] = selected_ranks[word] - first_point + rank_in(members, bit);
        values[at++] = wide_ranks[word - first_word] - first_value + rank_in(wide[word - first_word], bit);
    }
}

// Sets `mark` in the pattern of each selected variable from `first` to `end` whose value is
// one. Pattern 0 is that of the selection's member `first_member`.
KERNEL void mark_ones(GLOBAL uint *patterns, GLOBAL const ulong *selected, GLOBAL const uint *selected_ranks,
                      GLOBAL const ulong *ones, uint first_word, uint first, uint end, uint first_member,
                      uint mark) {
    uint variable = first + global_id(), word = variable / 64;
    if (variable >= end) return;
    ulong bit = (ulong)1 << variable % 64, members = selected[word];
    if (members & ones[word - first_word] & bit) patterns[selected_ranks[word] - first_member + rank_in(members, bit)] |= mark;
}

// As `Term` in cuzk-core.
typedef struct __attribute__((aligned(8))) { uint column, coefficient; } term;
#define LINK 0x80000000u
#define COEFFICIENT_ONE 0
#define COEFFICIENT_MINUS_ONE 1

// A link may lie outside the window, so the host gives its value: 0, 1, or this plus an index
// into `link_values`.
#define WIDE_LINK 2

// What becomes of a row's sum.
#define SET_OUT 0
#define TIMES_OUT 1
#define TIMES_OTHER_PLUS_OUT 2

// Copies of one block of a matrix times the witness, a row to a thread.
//
// A long row would hold up its neighbours, so rows of more than `longest` terms are skipped.
// A second launch, with `listed_rows` above zero, takes them from a list sorted by length.
// Either way the copies of a row run close together, and its terms are fetched once.
KERNEL void multiply_rows(VECTOR(out), VECTOR(other), GLOBAL const uint *offsets, GLOBAL const term *terms,
                          GLOBAL const uint *row_list, GLOBAL const uint *links, GLOBAL const fr *link_values,
                          GLOBAL const fr *coefficients, GLOBAL const ulong *ones, GLOBAL const ulong *wide,
                          GLOBAL const uint *wide_ranks, VECTOR(values), uint first_word, uint first_value,
                          uint rows, uint copies, uint first_row, uint first_variable, uint variables,
                          uint first_link, uint links_per_copy, uint longest, uint listed_rows, uint mode) {
    uint copy = group_id() % copies, row = group_id() / copies * GROUP_SIZE + local_id();
    if (listed_rows > 0) {
        if (global_id() / copies >= listed_rows) return;
        copy = global_id() % copies;
        row = row_list[global_id() / copies];
    }
    if (row >= rows) return;
    uint at = offsets[row], end = offsets[row + 1];
    if (listed_rows == 0 && end - at > longest) return;
    links += first_link + copy * links_per_copy;
    first_variable += copy * variables - 64 * first_word;
    fr sum = fr_zero();
    ROLLED for (; at < end; at++) {
        term entry = terms[at];
        GLOBAL const fr *value = 0;
        if (entry.column & LINK) {
            uint link = links[entry.column & ~LINK];
            if (link == 0) continue;
            if (link >= WIDE_LINK) value = link_values + (link - WIDE_LINK);
        } else {
            uint variable = first_variable + entry.column, word = variable / 64;
            ulong bit = (ulong)1 << variable % 64, wide_word = wide[word];
            if (!((ones[word] | wide_word) & bit)) continue;
            if (wide_word & bit) value = &AT(values, wide_ranks[word] - first_value + rank_in(wide_word, bit));
        }
        fr addend = coefficients[entry.coefficient];
        if (value != 0) {
            if (entry.coefficient == COEFFICIENT_ONE) addend = *value;
            else if (entry.coefficient == COEFFICIENT_MINUS_ONE) addend = fr_neg(*value);
            else addend = fr_mul(addend, *value);
        }
        sum = fr_add(sum, addend);
    }
    row += first_row + copy * rows;
    if (mode != SET_OUT) sum = fr_mul(sum, mode == TIMES_OUT ? AT(out, row) : AT(other, row));
    if (mode == TIMES_OTHER_PLUS_OUT) sum = fr_add(sum, AT(out, row));
    AT(out, row) = sum;
}
