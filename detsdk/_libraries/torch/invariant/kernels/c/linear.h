/* x @ weight.T, straight from the weight's own rows: a packed copy could go stale.

   The order: the features are cut into spans of SPAN. Within a span each lane adds every LANES-th
   product, the lanes are added in pairs, and the spans from first to last, and then the bias. */

enum { SPAN = 768, OUTPUTS = 4, TOKENS = LANES == 16 ? 6 : 3, FEW_TOKENS = 24 };
enum { CACHED = 56 << 10 }; /* how many of x's values a task keeps in the second cache */

typedef struct {
    const float *x;
    const char *weight;
    const float *bias;
    float *result;
    i64 tokens, outputs, features, type, threads;
} Linear;

typedef struct {
    Linear of;
    i64 token_block, output_block;
} LinearPlan;

/* The sum of each vector's lanes. */
INLINE quad add_each(const vec sums[OUTPUTS]) {
    vec ab = PICK(sums[0], sums[1], 0, 1, 4, 5) + PICK(sums[0], sums[1], 2, 3, 6, 7);
    vec cd = PICK(sums[2], sums[3], 0, 1, 4, 5) + PICK(sums[2], sums[3], 2, 3, 6, 7);
    Quads v = {PICK(ab, cd, 0, 2, 4, 6) + PICK(ab, cd, 1, 3, 5, 7)};
#if LANES == 16
    return (v.parts[0] + v.parts[2]) + (v.parts[1] + v.parts[3]);
#else
    return v.parts[0] + v.parts[1];
#endif
}

/* One span of four rows of the weight, which are `gap` apart, and what becomes of its sums. */
typedef struct {
    const char *rows[OUTPUTS];
    i64 length, gap, outputs, x_stride, result_stride;
    int is_first;
    quad bias;
} Panel;

/* Meanwhile it asks memory for the two rows that are `ahead`, if any. */
INLINE void dot_tile(const Panel *p, const float *x, float *result, int tokens, int type,
                     const char *const *ahead) {
    vec sums[TOKENS][OUTPUTS], own[TOKENS], ends[OUTPUTS];
    i64 whole = p->length / LANES * LANES, rest = p->length - whole, stride = p->x_stride;
    if (__builtin_expect(rest, 0)) { /* first, since a call would push the sums out of the registers */
        for (int o = 0; o < OUTPUTS; o++) ends[o] = load_few(at(p->rows[o], whole, type), rest, type);
        for (int t = 0; t < tokens; t++) own[t] = load_few(x + t * stride + whole, rest, FLOAT32);
    }
    UNROLLED for (int t = 0; t < tokens; t++)
        UNROLLED for (int o = 0; o < OUTPUTS; o++) sums[t][o] = (vec){0};
    for (i64 k = 0; k < whole; k += LANES) {
        vec values[TOKENS];
        if (ahead) UNROLLED for (int o = 0; o < 2; o++) __builtin_prefetch(at(ahead[o], k, type), 0, 2);
        UNROLLED for (int t = 0; t < tokens; t++) values[t] = load(x + t * stride + k);
        UNROLLED for (int o = 0; o < OUTPUTS; o++) {
            vec weight = in_register(load_as(at(p->rows[o], k, type), type));
            UNROLLED for (int t = 0; t < tokens; t++) sums[t][o] = fused(values[t], weight, sums[t][o]);
        }
    }
    if (__builtin_expect(rest, 0))
        UNROLLED for (int t = 0; t < tokens; t++)
            UNROLLED for (int o = 0; o < OUTPUTS; o++) sums[t][o] = fused(own[t], ends[o], sums[t][o]);
    quad totals[TOKENS];
    UNROLLED for (int t = 0; t < tokens; t++) totals[t] = add_each(sums[t]);
    UNROLLED for (int t = 0; t < tokens; t++, result += p->result_stride) {
        if (__builtin_expect(p->outputs == OUTPUTS && p->gap == 1, 1))
            *(quad *)result = (p->is_first ? totals[t] : totals[t] + *(quad *)result) + p->bias;
        else for (int o = 0; o < p->outputs; o++)
            result[o * p->gap] =
                (p->is_first ? totals[t][o] : totals[t][o] + result[o * p->gap]) + p->bias[o];
    }
}

/* For few tokens, the time goes into reading the weight. A single tile leaves that to the processor.
   Of several, the first two fetch what follows the panel's rows, so that memory does not rest. */
INLINE void dot_few(const Panel *p, const float *x, float *result, i64 tokens, int type) {
    const char *ahead[OUTPUTS];
    UNROLLED for (int o = 0; o < OUTPUTS; o++) ahead[o] = at(p->rows[o], p->length, type);
    int fetched = tokens > TOKENS ? 0 : OUTPUTS;
#define TILES(count) for (; tokens >= count; tokens -= count, fetched += 2) { \
        if (fetched < OUTPUTS) dot_tile(p, x, result, count, type, ahead + fetched); \
        else dot_tile(p, x, result, count, type, NULL); \
        x += count * p->x_stride, result += count * p->result_stride; \
    }
    TILES(TOKENS) TILES(2) TILES(1)
}

APART dot_float32(Panel *p, const float *x, float *y, i64 n) { dot_few(p, x, y, n, FLOAT32); }
APART dot_bfloat16(Panel *p, const float *x, float *y, i64 n) { dot_few(p, x, y, n, BFLOAT16); }
APART dot_float16(Panel *p, const float *x, float *y, i64 n) { dot_few(p, x, y, n, FLOAT16); }

/* The panel is in floats. `next` is its successor in the weight, whose rows are `stride` apart. */
APART dot_many(Panel *p, const float *x, float *result, i64 tokens, const char *next, i64 stride, i64 bytes) {
    i64 share = blocks(bytes, 64 * (tokens / TOKENS)), fetched = 0;
    for (; tokens >= TOKENS; tokens -= TOKENS) {
        for (i64 line = 0; line < share && fetched < bytes; line++, fetched += 64)
            UNROLLED for (int o = 0; o < OUTPUTS; o++) __builtin_prefetch(next + o * stride + fetched, 0, 2);
        dot_tile(p, x, result, TOKENS, FLOAT32, NULL);
        x += TOKENS * p->x_stride, result += TOKENS * p->result_stride;
    }
    if (tokens) dot_float32(p, x, result, tokens);
}

static void widen(const char *from, i64 count, i64 type, float *to) {
    for (i64 k = 0; k < count; k += LANES)
        store(to + k, load_up_to(at(from, k, type), count - k, type));
}

INLINE Panel panel_at(const Linear *l, i64 output, i64 gap, i64 end, i64 k) {
    Panel p = {
        .length = least(SPAN, l->features - k), .gap = gap,
        .outputs = least(OUTPUTS, blocks(end - output, gap)),
        .x_stride = l->features, .result_stride = l->outputs, .is_first = !k,
    };
    UNROLLED for (int o = 0; o < OUTPUTS; o++) {
        i64 row = least(output + o * gap, end - 1);
        p.rows[o] = at(l->weight, row * l->features + k, l->type);
        p.bias[o] = l->bias && k + SPAN >= l->features ? l->bias[row] : 0;
    }
    return p;
}

static void linear_task(const void *job, i64 number, float *scratch) {
    const LinearPlan *plan = job;
    const Linear *l = &plan->of;
    i64 across = blocks(l->outputs, plan->output_block);
    i64 token = number / across * plan->token_block, first = number % across * plan->output_block;
    i64 tokens = least(plan->token_block, l->tokens - token), type = l->type;
    i64 end = least(first + plan->output_block, l->outputs), stride = l->features * width_of(type);
    const float *x = l->x + token * l->features;
    float *result = l->result + token * l->outputs;
    if (tokens <= FEW_TOKENS) {
        /* Four long streams come from memory much quicker than four neighbouring rows do. */
        i64 gap = blocks(end - first, OUTPUTS);
        for (i64 output = first; output < first + gap; output++)
            for (i64 k = 0; k < l->features; k += SPAN) {
                Panel p = panel_at(l, output, gap, end, k);
                (type == FLOAT32 ? dot_float32 : type == BFLOAT16 ? dot_bfloat16 : dot_float16)(
                    &p, x + k, result + output, tokens);
            }
        return;
    }
    for (i64 k = 0; k < l->features; k += SPAN)
        for (i64 output = first; output < end; output += OUTPUTS) {
            Panel p = panel_at(l, output, 1, end, k);
            const char *next = p.rows[0] + OUTPUTS * stride;
            if (type != FLOAT32 || ((intptr_t)l->weight | stride) % sizeof(vec))
                for (int o = 0; o < OUTPUTS; o++) {
                    widen(p.rows[o], p.length, type, scratch + o * (SPAN + 16));
                    p.rows[o] = (const char *)(scratch + o * (SPAN + 16));
                }
            dot_many(&p, x + k, result + output, tokens, next, stride, p.length * width_of(type));
        }
}

int linear(const Linear *l) {
    i64 down = blocks(l->tokens, CACHED / least(l->features, SPAN));
    i64 across = l->threads > 1 ? blocks((l->tokens > FEW_TOKENS ? 8 : 2) * l->threads, down) : 1;
    LinearPlan plan = {*l, rounded_up(blocks(l->tokens, down), TOKENS),
                       rounded_up(blocks(l->outputs, across), 16)};
    i64 count = blocks(l->tokens, plan.token_block) * blocks(l->outputs, plan.output_block);
    i64 scratch = l->tokens > FEW_TOKENS ? OUTPUTS * (SPAN + 16) : 0;
    return run(linear_task, &plan, count, scratch, l->threads,
               (double)l->tokens * l->outputs * l->features);
}
