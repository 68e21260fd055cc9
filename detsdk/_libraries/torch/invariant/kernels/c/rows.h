/* Activations, sums, softmax and layer norm. The end of a row goes through the same vector code as
   the rest of it. */

enum { SIGMOID, SILU, GELU, GELU_TANH };
enum { TASK_VALUES = 1 << 13 };

/* exp(x) for x <= 0, to one unit in the last place. What would be subnormal is zero. */
INLINE vec exp_of(vec x) {
    ivec is_tiny = x < -87.3f;
    x = choose(is_tiny, (vec){0}, x);
    vec shifted = fused(x, splat(1.44269504f), splat(0x1.8p23f)), n = shifted - 0x1.8p23f;
    vec r = fused(n, splat(2.12194440e-4f), fused(n, splat(-0.693359375f), x));
    vec q = fused(r, splat(0.00139461213f), splat(0.00836909842f));
    q = fused(r, fused(r, fused(r, q, splat(0.0416662693f)), splat(0.166665167f)), splat(0.5f));
    vec power = (vec)(((uvec)shifted << 23) + 0x3f800000);
    return choose(is_tiny, (vec){0}, (fused(r * r, q, r) + 1) * power);
}

INLINE vec size_of(vec x) { return (vec)((ivec)x & 0x7fffffff); }

INLINE vec times_sigmoid(vec factor, vec x) {
    vec small = exp_of(-size_of(x));
    return choose(x < 0, factor * small, factor) / (1 + small);
}

/* The normal distribution's tail is exp(-x^2 / 2) times a fitted polynomial in 1 / (1 + 0.3 x). */
INLINE vec gelu_of(vec x) {
    static const float terms[] = {0.0158694292f, -0.119412433f, 0.166713839f, -0.0287595827f,
                                  0.118969144f, 0.102115233f, 0.120478808f, 0.119643627f};
    vec t = 1 / fused(size_of(x), splat(0.3f), splat(1)), sum = splat(0.00438197779f);
    UNROLLED for (int i = 0; i < 8; i++) sum = fused(sum, t, splat(terms[i]));
    vec tail = sum * t * exp_of(x * x * -0.5f);
    return x * choose(x < 0, tail, 1 - tail);
}

typedef struct {
    const char *x;
    float *result;
    i64 count, type, kind, threads;
} Activation;

static void activation_task(const void *job, i64 number, float *scratch) {
    const Activation a = *(const Activation *)job;
    i64 end = least(a.count, (number + 1) * TASK_VALUES);
#define EACH(kind, formula) case kind: \
        for (i64 i = number * TASK_VALUES; i < end; i += LANES) { \
            vec x = load_up_to(at(a.x, i, a.type), end - i, a.type); \
            store_up_to(a.result + i, end - i, formula); \
        } \
        break;
    switch (a.kind) {
        EACH(SIGMOID, times_sigmoid(splat(1), x))
        EACH(SILU, times_sigmoid(x, x))
        EACH(GELU, gelu_of(x))
        EACH(GELU_TANH, times_sigmoid(x, x * fused(x * x, splat(0.0713548163f), splat(1.59576912f))))
    }
}

int activation(const Activation *a) {
    return run(activation_task, a, blocks(a->count, TASK_VALUES), 0, a->threads, a->count * 4.0);
}

typedef struct {
    const float *x;
    float *result;
    i64 rows, width, threads;
    double parameter; /* the divisor of a sum, the eps of a norm, or whether a softmax is a log */
    const float *weight, *bias;
    float *statistics;
} Rows;

INLINE i64 task_rows(const Rows *r) { return rounded_up(blocks(TASK_VALUES, r->width), 4); }

static int run_rows(Task task, const Rows *r) {
    return run(task, r, blocks(r->rows, task_rows(r)), 0, r->threads, 4.0 * r->rows * r->width);
}

/* From left to right in doubles, four rows at a time. */
static void sums_task(const void *job, i64 number, float *scratch) {
    const Rows *r = job;
    i64 end = least(r->rows, (number + 1) * task_rows(r));
    for (i64 row = number * task_rows(r); row < end; row += 4) {
        double totals[4] = {0};
        for (i64 i = 0; i < r->width; i++) UNROLLED for (int j = 0; j < 4; j++)
            totals[j] += r->x[least(row + j, end - 1) * r->width + i];
        for (int j = 0; j < least(4, end - row); j++) r->result[row + j] = totals[j] / r->parameter;
    }
}

int sums(const Rows *r) { return run_rows(sums_task, r); }

INLINE vec load_scores(const float *from, i64 count) {
    if (count >= LANES) return load(from);
    vec room = splat(-INFINITY);
    memcpy(&room, from, count * sizeof(float));
    return room;
}

/* The largest value, or NaN if there is one. */
static float largest(const float *x, i64 count) {
    vec tops = splat(-INFINITY);
    ivec has_nan = {0};
    for (i64 i = 0; i < count; i += LANES) {
        vec values = load_scores(x + i, count - i);
        tops = choose(values > tops, values, tops);
        has_nan |= values != values;
    }
    float top = -INFINITY;
    UNROLLED for (int i = 0; i < LANES; i++) top = tops[i] > top ? tops[i] : top;
    return add_lanes(has_nan) ? NAN : top;
}

/* Writes exp(x - top), and gives the sum. That is taken in integers of 2^-42, so it has no order. */
static double exponentiate(const float *x, i64 count, float top, float *result) {
    if (!isfinite(top)) {
        for (i64 i = 0; i < count; i++) result[i] = NAN;
        return NAN;
    }
    i64 coarse_total = 0, fine_total = 0;
    for (i64 start = 0; start < count; start += 512 * LANES) {
        ivec coarse = {0}, fine = {0};
        for (i64 i = start; i < least(count, start + 512 * LANES); i += LANES) {
            vec power = exp_of(load_scores(x + i, count - i) - top), scaled = power * 0x1p21f;
            ivec whole = __builtin_convertvector(scaled, ivec);
            coarse += whole;
            fine += __builtin_convertvector((scaled - __builtin_convertvector(whole, vec)) * 0x1p21f, ivec);
            store_up_to(result + i, count - i, power);
        }
        coarse_total += add_lanes(coarse), fine_total += add_lanes(fine);
    }
    return coarse_total * 0x1p-21 + fine_total * 0x1p-42;
}

static void softmax_task(const void *job, i64 number, float *scratch) {
    const Rows *r = job;
    i64 width = r->width, end = least(r->rows, (number + 1) * task_rows(r));
    for (i64 row = number * task_rows(r); row < end; row++) {
        const float *x = r->x + row * width;
        float *result = r->result + row * width, top = largest(x, width);
        double total = exponentiate(x, width, top, result);
        float last = r->parameter ? log(total) : total;
        for (i64 i = 0; i < width; i += LANES)
            store_up_to(result + i, width - i,
                        r->parameter ? load_up_to(x + i, width - i, FLOAT32) - top - last
                                     : load_up_to(result + i, width - i, FLOAT32) / last);
    }
}

int softmax(const Rows *r) { return run_rows(softmax_task, r); }

/* The mean of (x - centre) or of its square, in doubles: eight sums, and then the row's end. */
INLINE double moment(const float *x, i64 width, double centre, int is_squared) {
    typedef VECTOR(double, 4) doubles;
    doubles sums[2] = {{0}};
    i64 i = 0;
    for (; i + 8 <= width; i += 8) UNROLLED for (int j = 0; j < 2; j++) {
        const float *from = x + i + 4 * j;
        doubles d = (doubles){from[0], from[1], from[2], from[3]} - centre;
        sums[j] += is_squared ? d * d : d;
    }
    doubles both = sums[0] + sums[1];
    double total = (both[0] + both[1]) + (both[2] + both[3]);
    for (; i < width; i++) total += is_squared ? (x[i] - centre) * (x[i] - centre) : x[i] - centre;
    return total / width;
}

static void layer_norm_task(const void *job, i64 number, float *scratch) {
    const Rows r = *(const Rows *)job;
    i64 width = r.width, end = least(r.rows, (number + 1) * task_rows(&r));
    for (i64 row = number * task_rows(&r); row < end; row++) {
        const float *x = r.x + row * width;
        double exact_mean = moment(x, width, 0, 0);
        float mean = exact_mean, rest = exact_mean - mean;
        float inverse = 1 / sqrt(moment(x, width, exact_mean, 1) + r.parameter);
        r.statistics[row] = mean, r.statistics[r.rows + row] = inverse;
        for (i64 i = 0; i < width; i += LANES) {
            vec y = (load_up_to(x + i, width - i, FLOAT32) - mean - rest) * inverse;
            vec weight = r.weight ? load_up_to(r.weight + i, width - i, FLOAT32) : splat(1);
            vec bias = r.bias ? load_up_to(r.bias + i, width - i, FLOAT32) : (vec){0};
            store_up_to(r.result + row * width + i, width - i, fused(y, weight, bias));
        }
    }
}

int layer_norm(const Rows *r) { return run_rows(layer_norm_task, r); }
