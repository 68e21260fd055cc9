/* x @ weight.T, straight from the weight's own rows: a packed copy could go stale.

   The order: the features are cut into spans of SPAN. Within a span each lane adds every LANES-th
   product, the lanes are added by halves, and the spans from first to last, and then the bias. */

enum { SPAN = 1024, OUTPUTS = 4, TOKENS = LANES == 16 ? 6 : 3, FEW_TOKENS = 24 };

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

INLINE quad fold(vec x) {
    union { vec whole; quad parts[LANES / 4]; } v = {x};
#if LANES == 16
    return (v.parts[0] + v.parts[2]) + (v.parts[1] + v.parts[3]);
#else
    return v.parts[0] + v.parts[1];
#endif
}

#ifdef __clang__
#define PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PICK(a, b, ...) __builtin_shuffle(a, b, (VECTOR(int32_t, 4)){__VA_ARGS__})
#endif

INLINE quad add_each(const vec sums[OUTPUTS]) {
    quad a = fold(sums[0]), b = fold(sums[1]), c = fold(sums[2]), d = fold(sums[3]);
    quad ab = PICK(a, b, 0, 1, 4, 5) + PICK(a, b, 2, 3, 6, 7);
    quad cd = PICK(c, d, 0, 1, 4, 5) + PICK(c, d, 2, 3, 6, 7);
    return PICK(ab, cd, 0, 2, 4, 6) + PICK(ab, cd, 1, 3, 5, 7);
}

/* One span of four rows of the weight, and what becomes of its sums. */
typedef struct {
    const char *rows[OUTPUTS], *ahead;
    i64 length, ahead_step, outputs, x_stride, result_stride;
    int is_first;
    quad bias;
} Panel;

INLINE void dot_tile(const Panel *p, const float *x, float *result, int tokens, int type) {
    vec sums[TOKENS][OUTPUTS], own[TOKENS];
    i64 whole = p->length / LANES * LANES, rest = p->length - whole, stride = p->x_stride;
    const char *ahead = p->ahead;
    UNROLLED for (int t = 0; t < tokens; t++)
        UNROLLED for (int o = 0; o < OUTPUTS; o++) sums[t][o] = (vec){0};
    if (__builtin_expect(rest, 0)) {
        vec ends[OUTPUTS];
        for (int o = 0; o < OUTPUTS; o++) ends[o] = load_few(at(p->rows[o], whole, type), rest, type);
        for (int t = 0; t < tokens; t++) own[t] = load_few(x + t * stride + whole, rest, FLOAT32);
        UNROLLED for (int t = 0; t < tokens; t++)
            UNROLLED for (int o = 0; o < OUTPUTS; o++) sums[t][o] = own[t] * ends[o];
    }
    for (i64 k = 0; k < whole; k += LANES, ahead += p->ahead_step) {
        vec values[TOKENS];
        __builtin_prefetch(ahead, 0, 2);
        if (tokens < TOKENS) UNROLLED for (int line = 1; line < LANES * width_of(type) / 16; line++)
            __builtin_prefetch(ahead + 64 * line, 0, 2);
        UNROLLED for (int t = 0; t < tokens; t++) values[t] = load(x + t * stride + k);
        UNROLLED for (int o = 0; o < OUTPUTS; o++) {
            vec weight = load_as(at(p->rows[o], k, type), type);
#ifdef __AVX2__
            if (LANES == 8 && tokens > 1) __asm__("" : "+x"(weight)); /* or each product loads it */
#endif
            UNROLLED for (int t = 0; t < tokens; t++) sums[t][o] = fused(values[t], weight, sums[t][o]);
        }
    }
    quad totals[TOKENS];
    UNROLLED for (int t = 0; t < tokens; t++) totals[t] = add_each(sums[t]);
    UNROLLED for (int t = 0; t < tokens; t++, result += p->result_stride) {
        if (p->outputs == OUTPUTS)
            *(quad *)result = (p->is_first ? totals[t] : totals[t] + *(quad *)result) + p->bias;
        else for (int o = 0; o < p->outputs; o++)
            result[o] = (p->is_first ? totals[t][o] : totals[t][o] + result[o]) + p->bias[o];
    }
}

/* While the tokens pass over one panel, the next is fetched, a part with each tile. */
INLINE void dot_panel(Panel *p, const float *x, float *result, i64 tokens, int type) {
    i64 tiles = blocks(tokens, TOKENS), steps = p->length / LANES;
    p->ahead_step = least(blocks(OUTPUTS * LANES * width_of(type), tiles), tokens < TOKENS ? 256 : 64);
    for (; tokens >= TOKENS; tokens -= TOKENS) {
        dot_tile(p, x, result, TOKENS, type);
        x += TOKENS * p->x_stride, result += TOKENS * p->result_stride;
        p->ahead += steps * p->ahead_step;
    }
    for (; tokens >= 2; tokens -= 2) {
        dot_tile(p, x, result, 2, type);
        x += 2 * p->x_stride, result += 2 * p->result_stride;
    }
    if (tokens) dot_tile(p, x, result, 1, type);
}

#define DOT_PANEL(name, type) \
    static __attribute__((noinline)) void name(Panel *p, const float *x, float *result, i64 tokens) { \
        dot_panel(p, x, result, tokens, type); \
    }
DOT_PANEL(dot_float32, FLOAT32)
DOT_PANEL(dot_bfloat16, BFLOAT16)
DOT_PANEL(dot_float16, FLOAT16)

static void widen(const char *from, i64 count, i64 type, float *to) {
    for (i64 k = 0; k < count; k += LANES)
        store(to + k, load_up_to(at(from, k, type), count - k, type));
}

static void linear_task(const void *job, i64 number, float *scratch) {
    const LinearPlan *plan = job;
    const Linear *l = &plan->of;
    i64 across = blocks(l->outputs, plan->output_block);
    i64 token = number / across * plan->token_block, first = number % across * plan->output_block;
    i64 tokens = least(plan->token_block, l->tokens - token);
    i64 end = least(first + plan->output_block, l->outputs), features = l->features;
    int is_widened = tokens > FEW_TOKENS && (l->type != FLOAT32 || (intptr_t)l->weight % 32);
    for (i64 output = first; output < end; output += OUTPUTS)
        for (i64 k = 0; k < features; k += SPAN) {
            Panel p = {
                .ahead = at(l->weight, (output + OUTPUTS) * features + k * OUTPUTS, l->type),
                .length = least(SPAN, features - k), .outputs = least(OUTPUTS, end - output),
                .x_stride = features, .result_stride = l->outputs, .is_first = !k,
            };
            for (int o = 0; o < OUTPUTS; o++) {
                i64 row = least(output + o, end - 1);
                p.rows[o] = at(l->weight, row * features + k, l->type);
                p.bias[o] = l->bias && k + SPAN >= features ? l->bias[row] : 0;
                if (is_widened) {
                    widen(p.rows[o], p.length, l->type, scratch + o * (SPAN + 16));
                    p.rows[o] = (const char *)(scratch + o * (SPAN + 16));
                }
            }
            i64 type = is_widened ? FLOAT32 : l->type;
            (type == FLOAT32 ? dot_float32 : type == BFLOAT16 ? dot_bfloat16 : dot_float16)(
                &p, l->x + token * features + k, l->result + token * l->outputs + output, tokens);
        }
}

int linear(const Linear *l) {
    /* A task's tokens stay in the second cache. */
    i64 down = blocks(l->tokens, most(4 * TOKENS, (72 << 10) / l->features));
    i64 across = l->threads > 1 ? blocks(8 * l->threads, down) : 1;
    LinearPlan plan = {*l, rounded_up(blocks(l->tokens, down), TOKENS),
                       rounded_up(blocks(l->outputs, across), 16)};
    i64 count = blocks(l->tokens, plan.token_block) * blocks(l->outputs, plan.output_block);
    i64 scratch = l->tokens > FEW_TOKENS ? OUTPUTS * (SPAN + 16) : 0;
    return run(linear_task, &plan, count, scratch, l->threads,
               (double)l->tokens * l->outputs * l->features);
}
