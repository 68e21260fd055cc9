/* left @ right, whatever zeros pad the rows of `left`, and whatever the strides of `right`.

   The order: a running sum takes the products from first to last. After each RUN values of `left`
   that are not zero it is added to the total and starts again, which keeps long sums accurate. */

enum { RUN = 128, ROWS = 6, VECTORS = LANES == 16 ? 4 : 2, COLUMNS = VECTORS * LANES };
enum { MOST_ROWS = 96, FEW_ROWS = 12, NARROW = 256, WIDE = 1024, SHALLOW = 16 };
enum { PRODUCT_SCRATCH = 2 * MOST_ROWS * NARROW + RUN * NARROW };

typedef struct {
    const char *start;
    i64 row_stride, column_stride, type;
} Matrix;

/* Row r's run ends before step cuts[r]. A tile's sums lie together: running ones, then totals. */
INLINE void chain_tile(const float *left, i64 left_stride, const float *right, i64 right_stride,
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
        for (; k < stop; k++, right += right_stride) {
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

static __attribute__((noinline)) void chain_panel(
    const float *left, i64 stride, i64 rows, const float *right, i64 right_stride, int depth,
    const int *cuts, int is_first, float *sums) {
    for (i64 r = 0, count; r < rows; r += count) {
#define TILE(n) case n: chain_tile(left + r * stride, stride, right, right_stride, depth, cuts + r, \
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
            union { vec whole; quad parts[LANES / 4]; } v[4];
            UNROLLED for (int c = 0; c < 4; c++)
                v[c].whole = load_up_to(at(from, least(n + c, columns - 1) * stride + k, type),
                                        depth - k, type);
            UNROLLED for (int q = 0; q < LANES / 4; q++) {
                quad a = v[0].parts[q], b = v[1].parts[q], c = v[2].parts[q], d = v[3].parts[q];
                quad e = PICK(a, b, 0, 4, 1, 5), f = PICK(a, b, 2, 6, 3, 7);
                quad g = PICK(c, d, 0, 4, 1, 5), h = PICK(c, d, 2, 6, 3, 7);
                quad turned[] = {PICK(e, g, 0, 1, 4, 5), PICK(e, g, 2, 3, 6, 7),
                                 PICK(f, h, 0, 1, 4, 5), PICK(f, h, 2, 3, 6, 7)};
                UNROLLED for (int i = 0; i < 4; i++)
                    if (k + 4 * q + i < depth) *(quad *)(panel + (k + 4 * q + i) * COLUMNS) = turned[i];
            }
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

/* How many columns to take at once. For few rows, the time goes into reading `right`, so that is
   read in the order of its memory. */
INLINE i64 block_columns(i64 rows, Matrix right) {
    return rows > FEW_ROWS ? NARROW : right.column_stride == 1 ? WIDE : COLUMNS;
}

/* At most MOST_ROWS rows of the product. */
static void multiply(const float *left, i64 stride, i64 rows, i64 length, Matrix right, i64 columns,
                     float *result, i64 result_stride, float *scratch) {
    i64 width = block_columns(rows, right), step = width == WIDE ? SHALLOW : RUN;
    float *sums = scratch, *packed = scratch + 2 * MOST_ROWS * NARROW;
    int remaining[MOST_ROWS], cuts[MOST_ROWS];
    for (i64 first = 0; first < columns; first += width) {
        i64 count = least(width, columns - first);
        i64 direct = width == WIDE && right.type == FLOAT32 ? count / COLUMNS * COLUMNS : 0;
        for (i64 r = 0; r < rows; r++) remaining[r] = RUN;
        for (i64 k = 0; k < length; k += step) {
            i64 depth = least(step, length - k);
            for (i64 r = 0; r < rows; r++)
                cuts[r] = length <= RUN ? -1 : next_cut(left + r * stride + k, depth, remaining + r);
            if (direct < count) pack(right, k, first + direct, depth, count - direct, packed);
            for (i64 n = 0; n < count; n += COLUMNS) {
                const float *own = (const float *)at(right.start, k * right.row_stride + first + n, FLOAT32);
                if (n < direct) for (i64 i = depth; i < 2 * depth; i++)
                    for (int line = 0; line < COLUMNS; line += 16)
                        __builtin_prefetch(own + i * right.row_stride + line, 0, 2);
                chain_panel(left + k, stride, rows, n < direct ? own : packed + (n - direct) * depth,
                            n < direct ? right.row_stride : COLUMNS, depth, cuts, !k,
                            sums + 2 * n * rows);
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

typedef struct {
    const float *left;
    i64 left_strides[3];
    Matrix right;
    i64 right_strides[2];
    float *result;
    i64 outer, inner, rows, length, columns, threads;
} Product;

typedef struct {
    Product of;
    i64 row_block, column_block;
} ProductPlan;

static void product_task(const void *job, i64 number, float *scratch) {
    const ProductPlan *plan = job;
    const Product *p = &plan->of;
    i64 down = blocks(p->rows, plan->row_block), across = blocks(p->columns, plan->column_block);
    i64 row = number % down * plan->row_block, column = number / down % across * plan->column_block;
    i64 matrix = number / down / across, a = matrix / p->inner, b = matrix % p->inner;
    Matrix right = p->right;
    right.start = at(right.start, a * p->right_strides[0] + b * p->right_strides[1]
                                      + column * right.column_stride, right.type);
    const i64 *strides = p->left_strides;
    multiply(p->left + a * strides[0] + b * strides[1] + row * strides[2], strides[2],
             least(plan->row_block, p->rows - row), p->length, right,
             least(plan->column_block, p->columns - column),
             p->result + (matrix * p->rows + row) * p->columns + column, p->columns, scratch);
}

int product(const Product *p) {
    i64 down = blocks(p->rows, MOST_ROWS), matrices = p->outer * p->inner;
    i64 across = rounded_up(blocks(p->columns, p->rows > FEW_ROWS ? NARROW : WIDE),
                            blocks(p->threads, down * matrices));
    ProductPlan plan = {*p, rounded_up(blocks(p->rows, down), ROWS),
                        rounded_up(blocks(p->columns, across), COLUMNS)};
    i64 count = matrices * blocks(p->rows, plan.row_block) * blocks(p->columns, plan.column_block);
    return run(product_task, &plan, count, PRODUCT_SCRATCH, p->threads,
               (double)matrices * p->rows * p->length * p->columns);
}

/* Contiguous doubles, which serve as a reference and need not be quick: one running sum. */
typedef struct {
    const double *left, *right;
    double *result;
    i64 matrices, rows, length, columns, threads;
} DoubleProduct;

static void double_task(const void *job, i64 number, float *scratch) {
    typedef VECTOR(double, 4) doubles;
    const DoubleProduct *p = job;
    const double *right = p->right + number / p->rows * p->length * p->columns;
    double *result = p->result + number * p->columns;
    memset(result, 0, p->columns * sizeof(double));
    for (i64 k = 0; k < p->length; k++, right += p->columns) {
        double factor = p->left[number * p->length + k];
        i64 n = 0;
        for (; n + 4 <= p->columns; n += 4)
            *(doubles *)(result + n) += factor * *(const doubles *)(right + n);
        for (; n < p->columns; n++) result[n] += factor * right[n];
    }
}

int double_product(const DoubleProduct *p) {
    i64 count = p->matrices * p->rows;
    return run(double_task, p, count, 0, p->threads, (double)count * p->length * p->columns);
}
