/* left @ right in floats, whatever zeros pad the rows of `left`, and whatever the strides of `right`.

   The order: a running sum takes the products from first to last. After each RUN values of `left`
   that are not zero it is added to the total and starts again, which keeps long sums accurate. */

enum { RUN = 128, ROWS = 6, VECTORS = LANES == 16 ? 4 : 2, COLUMNS = VECTORS * LANES };
enum { MOST_ROWS = 96, FEW_ROWS = 20, NARROW = 256, WIDE = 4096 };
enum { PRODUCT_SCRATCH = 2 * MOST_ROWS * NARROW + RUN * NARROW + 2 * MOST_ROWS * RUN };

typedef struct {
    const char *start;
    i64 row_stride, column_stride, type;
} Matrix;

/* Row r's run ends before step cuts[r]. A tile's sums lie together: running ones, then totals. */
INLINE void chain_tile(const float *left, i64 left_stride, const float *right,
                       int depth, const int *cuts, int is_first, float *sums, int rows) {
    vec running[ROWS][VECTORS];
    float *totals = sums + rows * COLUMNS;
    UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < VECTORS; v++) {
        running[r][v] = is_first ? (vec){0} : load(sums + r * COLUMNS + v * LANES);
        if (is_first) store(totals + r * COLUMNS + v * LANES, (vec){0});
    }
    for (i64 k = 0; k < depth;) {
        i64 stop = depth;
        UNROLLED for (int r = 0; r < rows; r++) if (cuts[r] > k) stop = least(stop, cuts[r]);
        for (; k < stop; k++, right += COLUMNS) {
            vec values[VECTORS];
            UNROLLED for (int v = 0; v < VECTORS; v++) values[v] = load(right + v * LANES);
            UNROLLED for (int r = 0; r < rows; r++) {
                vec factor = splat(left[r * left_stride + k]);
                UNROLLED for (int v = 0; v < VECTORS; v++)
                    running[r][v] = fused(factor, values[v], running[r][v]);
            }
        }
        UNROLLED for (int r = 0; r < rows; r++) if (cuts[r] == k)
            UNROLLED for (int v = 0; v < VECTORS; v++) {
                float *total = totals + r * COLUMNS + v * LANES;
                store(total, load(total) + running[r][v]);
                running[r][v] = (vec){0};
            }
    }
    UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < VECTORS; v++)
        store(sums + r * COLUMNS + v * LANES, running[r][v]);
}

INLINE int tile_rows(i64 left_over) {
    return left_over >= ROWS && left_over != 8 ? ROWS : left_over >= 4 ? 4 : left_over >= 2 ? 2 : 1;
}

APART chain_panel(
    const float *left, i64 stride, i64 rows, const float *right, int depth,
    const int *cuts, int is_first, float *sums) {
    for (i64 r = 0, count; r < rows; r += count) {
#define TILE(n) case n: chain_tile(left + r * stride, stride, right, depth, cuts + r, \
                                   is_first, sums + 2 * r * COLUMNS, n); break;
        switch (count = tile_rows(rows - r)) { TILE(ROWS) TILE(4) TILE(2) TILE(1) }
    }
}

/* Where the row's run ends within the next `depth` values, or -1. There is room for one end. */
static int next_cut(const float *row, int depth, int *remaining) {
    ivec counts = {0};
    int k = 0;
    for (; k + LANES <= depth; k += LANES) counts -= load(row + k) != 0;
    int count = add_lanes(counts), cut = -1;
    for (; k < depth; k++) count += row[k] != 0;
    if (count == depth && count >= *remaining)
        cut = *remaining;
    else if (count >= *remaining)
        for (int seen = cut = 0; seen < *remaining; cut++) seen += row[cut] != 0;
    *remaining += (cut < 0 ? 0 : RUN) - count;
    return cut;
}

INLINE void pack_across(const char *from, i64 stride, i64 depth, i64 columns, float *to, int type) {
    for (i64 k = 0; k < depth; k++)
        for (i64 n = 0; n < columns; n += COLUMNS) UNROLLED for (int v = 0; v < COLUMNS; v += LANES)
            store(to + n * depth + k * COLUMNS + v,
                  load_up_to(at(from, k * stride + n + v, type), columns - n - v, type));
}

INLINE void pack_down(const char *from, i64 stride, i64 depth, i64 columns, float *to, int type) {
    for (i64 n = 0; n < rounded_up(columns, COLUMNS); n += 4) {
        float *panel = to + n / COLUMNS * COLUMNS * depth + n % COLUMNS;
        for (i64 k = 0; k < depth; k += LANES) {
            vec v[4];
            UNROLLED for (int c = 0; c < 4; c++)
                v[c] = load_up_to(at(from, least(n + c, columns - 1) * stride + k, type), depth - k, type);
            vec e = PICK(v[0], v[1], 0, 4, 1, 5), f = PICK(v[0], v[1], 2, 6, 3, 7);
            vec g = PICK(v[2], v[3], 0, 4, 1, 5), h = PICK(v[2], v[3], 2, 6, 3, 7);
            Quads turned[] = {{PICK(e, g, 0, 1, 4, 5)}, {PICK(e, g, 2, 3, 6, 7)},
                              {PICK(f, h, 0, 1, 4, 5)}, {PICK(f, h, 2, 3, 6, 7)}};
            UNROLLED for (int i = 0; i < LANES; i++)
                if (k + i < depth) *(quad *)(panel + (k + i) * COLUMNS) = turned[i % 4].parts[i / 4];
        }
    }
}

/* A block of the matrix, as panels of `depth` rows of COLUMNS floats. One of its strides is 1. */
static void pack(Matrix m, i64 row, i64 column, i64 depth, i64 columns, float *to) {
    const char *from = at(m.start, row * m.row_stride + column * m.column_stride, m.type);
#define PACK(type) case type: \
        if (m.column_stride == 1) pack_across(from, m.row_stride, depth, columns, to, type); \
        else pack_down(from, m.column_stride, depth, columns, to, type); \
        break;
    switch (m.type) { PACK(FLOAT32) PACK(BFLOAT16) PACK(FLOAT16) }
}

/* Asks memory for a share of the next block: as much as column `n` of this one stands for. */
INLINE void fetch(Matrix m, i64 row, i64 column, i64 depth, i64 columns, i64 n) {
    int is_across = m.column_stride == 1;
    i64 lines = is_across ? depth : columns, stride = is_across ? m.row_stride : m.column_stride;
    i64 bytes = (is_across ? columns : depth) * width_of(m.type);
    const char *block = at(m.start, row * m.row_stride + column * m.column_stride, m.type);
    for (i64 line = lines * n / columns; line < least(lines, lines * (n + COLUMNS) / columns); line++)
        for (i64 byte = 0; byte < bytes; byte += 64)
            __builtin_prefetch(at(block, line * stride, m.type) + byte, 0, 2);
}

INLINE void stream_step(const float *left, i64 stride, i64 rows, const char *right, i64 right_stride,
                        i64 columns, float *running, int depth, int type) {
    for (i64 n = 0; n < columns; n += 2 * LANES) {
        vec values[4][2];
        UNROLLED for (int k = 0; k < depth; k++) {
            __builtin_prefetch(at(right, (k + depth) * right_stride + n, type), 0, 2);
            UNROLLED for (int v = 0; v < 2; v++)
                values[k][v] = load_as(at(right, k * right_stride + n + v * LANES, type), type);
        }
        for (i64 r = 0; r < rows; r++) {
            float *own = running + n * rows + r * 2 * LANES;
            vec sums[] = {load(own), load(own + LANES)};
            UNROLLED for (int k = 0; k < depth; k++) UNROLLED for (int v = 0; v < 2; v++)
                sums[v] = fused(splat(left[r * stride + k]), values[k][v], sums[v]);
            store(own, sums[0]), store(own + LANES, sums[1]);
        }
    }
}

/* The same sums for few rows, whose time goes into reading `right`: that is read once, in the order
   of its memory. It has dense rows, and `columns` is a multiple of two vectors. */
INLINE void stream(const float *left, i64 stride, i64 rows, i64 length, Matrix right, i64 columns,
                   float *result, i64 result_stride, float *running, int type) {
    int remaining[FEW_ROWS], cuts[FEW_ROWS];
    memset(running, 0, rows * columns * sizeof(float));
    for (i64 r = 0; r < rows; r++) {
        remaining[r] = RUN;
        memset(result + r * result_stride, 0, columns * sizeof(float));
    }
    for (i64 start = 0; start < length; start += RUN) {
        i64 depth = least(RUN, length - start);
        for (i64 r = 0; r < rows; r++) cuts[r] = next_cut(left + r * stride + start, depth, remaining + r);
        for (i64 k = 0; k < depth;) {
            i64 stop = depth;
            for (i64 r = 0; r < rows; r++) if (cuts[r] > k) stop = least(stop, cuts[r]);
#define STEPS(count) for (; k + count <= stop; k += count) \
            stream_step(left + start + k, stride, rows, at(right.start, (start + k) * right.row_stride, type), \
                        right.row_stride, columns, running, count, type);
            STEPS(4) STEPS(1)
            for (i64 r = 0; r < rows; r++) if (cuts[r] == k || start + k == length)
                for (i64 n = 0; n < columns; n += 2 * LANES) UNROLLED for (int v = 0; v < 2 * LANES; v += LANES) {
                    float *total = result + r * result_stride + n + v, *own = running + n * rows + r * 2 * LANES + v;
                    store(total, load(total) + load(own));
                    store(own, (vec){0});
                }
        }
    }
}

/* At most MOST_ROWS rows of the product. */
static void multiply(const float *left, i64 stride, i64 rows, i64 length, Matrix right, i64 columns,
                     float *result, i64 result_stride, float *scratch) {
    i64 first = 0, width = rows > FEW_ROWS ? NARROW : COLUMNS;
    float *sums = scratch, *packed = scratch + 2 * MOST_ROWS * NARROW;
    int remaining[MOST_ROWS], cuts[MOST_ROWS];
    while (rows <= FEW_ROWS && right.column_stride == 1 && columns - first >= 2 * LANES) {
        i64 count = least(least(WIDE, 8 * WIDE / rows), columns - first) / (2 * LANES) * 2 * LANES;
        Matrix part = {at(right.start, first, right.type), right.row_stride};
#define STREAM(type) case type: \
        stream(left, stride, rows, length, part, count, result + first, result_stride, scratch, type); break;
        switch (right.type) { STREAM(FLOAT32) STREAM(BFLOAT16) STREAM(FLOAT16) }
        first += count;
    }
    for (; first < columns; first += width) {
        i64 count = least(width, columns - first);
        for (i64 r = 0; r < rows; r++) remaining[r] = RUN;
        for (i64 k = 0; k < length; k += RUN) {
            i64 depth = least(RUN, length - k);
            for (i64 r = 0; r < rows; r++)
                cuts[r] = length <= RUN ? -1 : next_cut(left + r * stride + k, depth, remaining + r);
            pack(right, k, first, depth, count, packed);
            for (i64 n = 0; n < count; n += COLUMNS) {
                if (k + RUN < length) fetch(right, k + RUN, first, least(RUN, length - k - RUN), count, n);
                chain_panel(left + k, stride, rows, packed + n * depth, depth, cuts, !k, sums + 2 * n * rows);
            }
        }
        for (i64 top = 0, tall; top < rows; top += tall) {
            tall = tile_rows(rows - top);
            for (i64 r = 0; r < tall; r++) for (i64 n = 0; n < count; n += LANES) {
                float *running = sums + 2 * (n / COLUMNS * rows + top) * COLUMNS + r * COLUMNS + n % COLUMNS;
                store_up_to(result + (top + r) * result_stride + first + n, count - n,
                            load(running + tall * COLUMNS) + load(running));
            }
        }
    }
}
