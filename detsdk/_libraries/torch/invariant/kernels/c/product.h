/* Batches of matrix products. In doubles, one running sum is accurate enough, and so the order
   ignores the zeros on both sides. That takes twice as long as the runs of floats do. */

enum { HALF = LANES / 2, STRIP = 4 * HALF };
typedef VECTOR(double, HALF) dvec;
typedef VECTOR(double, LANES) two_dvecs;
typedef VECTOR(float, HALF) half_vec;

INLINE dvec load_doubled(const float *from) {
#if LANES == 16 && defined(__AVX512F__)
    return _mm512_cvtps_pd(_mm256_loadu_ps(from));
#elif LANES == 8 && defined(__AVX2__)
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
    return __builtin_convertvector(*(const half_vec *)from, dvec);
#endif
}

/* The product of two floats is exact in a double, so fusing changes only the speed. */
INLINE dvec add_product(dvec sum, dvec a, dvec b) {
#if LANES == 16 && defined(__AVX512F__)
    return _mm512_fmadd_pd(a, b, sum);
#elif LANES == 8 && defined(__AVX2__)
    return _mm256_fmadd_pd(a, b, sum);
#else
    return a * b + sum;
#endif
}

INLINE void double_tile(const double *left, const float *right, i64 depth, double *sums, int rows) {
    dvec own[TOKENS][4], factors[TOKENS];
    UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < 4; v++)
        own[r][v] = *(dvec *)(sums + r * STRIP + v * HALF);
    for (i64 k = 0; k < depth; k++, right += COLUMNS) {
        UNROLLED for (int r = 0; r < rows; r++) factors[r] = left[r * RUN + k] - (dvec){0};
        UNROLLED for (int v = 0; v < 4; v++) {
            dvec values = load_doubled(right + v * HALF);
            UNROLLED for (int r = 0; r < rows; r++) own[r][v] = add_product(own[r][v], factors[r], values);
        }
    }
    UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < 4; v++)
        *(dvec *)(sums + r * STRIP + v * HALF) = own[r][v];
}

static void multiply_in_doubles(const float *left, i64 stride, i64 rows, i64 length, Matrix right,
                                i64 columns, float *result, i64 result_stride, float *scratch) {
    float *packed = scratch + 2 * MOST_ROWS * NARROW;
    double *sums = (double *)scratch, *factors = (double *)(packed + RUN * NARROW);
    for (i64 first = 0; first < columns; first += NARROW) {
        i64 count = least(NARROW, columns - first);
        memset(sums, 0, rows * rounded_up(count, STRIP) * sizeof(double));
        for (i64 k = 0; k < length; k += RUN) {
            i64 depth = least(RUN, length - k);
            pack(right, k, first, depth, count, packed);
            for (i64 r = 0; r < rows; r++) {
                const float *from = left + r * stride + k;
                i64 i = 0;
                for (; i + HALF <= depth; i += HALF) *(dvec *)(factors + r * RUN + i) = load_doubled(from + i);
                for (; i < depth; i++) factors[r * RUN + i] = from[i];
            }
            for (i64 n = 0; n < count; n += STRIP) {
                const float *strip = packed + n / COLUMNS * COLUMNS * depth + n % COLUMNS;
                i64 r = 0;
#define DOUBLE_TILES(tall) for (; r + tall <= rows; r += tall) \
                double_tile(factors + r * RUN, strip, depth, sums + n * rows + r * STRIP, tall);
                DOUBLE_TILES(TOKENS) DOUBLE_TILES(1)
            }
        }
        for (i64 r = 0; r < rows; r++) for (i64 n = 0; n < count; n += LANES) {
            const double *from = sums + n / STRIP * STRIP * rows + r * STRIP + n % STRIP;
            vec rounded = __builtin_convertvector(*(const two_dvecs *)from, vec);
            store_up_to(result + r * result_stride + first + n, count - n, rounded + 0.0f);
        }
    }
}

typedef struct {
    const float *left;
    i64 left_strides[3];
    Matrix right;
    i64 right_strides[2];
    float *result;
    i64 outer, inner, rows, length, columns, threads, in_doubles;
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
    (p->in_doubles ? multiply_in_doubles : multiply)(
        p->left + a * strides[0] + b * strides[1] + row * strides[2], strides[2],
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

/* Contiguous matrices of doubles, which serve as a reference and need not be quick. */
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
