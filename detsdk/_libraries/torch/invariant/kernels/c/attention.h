/* Attention, as two products and a softmax. None of them depends on where the masked keys are, so
   a query gives the same in a padded batch, in a prefill and from a cache. */

typedef struct {
    const char *start;
    i64 strides[4], type;
} Tensor;

typedef struct {
    Tensor query, key, value, mask, result;
    i64 batch, heads, groups, queries, keys, width, value_width, is_causal, threads;
    double scale;
} Attention;

typedef struct {
    Attention of;
    i64 row_block;
} AttentionPlan;

INLINE const char *row_of(const Tensor *t, i64 batch, i64 head, i64 row) {
    return at(t->start, batch * t->strides[0] + head * t->strides[1] + row * t->strides[2], t->type);
}

INLINE int is_hidden(const char *mask, i64 key, i64 type) {
    return type == BOOLEAN ? !mask[key] : ((const float *)mask)[key] == -INFINITY;
}

/* Scales and masks the scores of the keys from `first`, of which those from `end` are hidden. */
static void mask_scores(const Attention *a, const char *mask, i64 first, i64 end, i64 count, float *scores) {
    float scale = a->scale;
    i64 seen = most(0, least(count, end - first));
    for (i64 i = 0; i < seen; i += LANES) {
        vec x = load(scores + i) * scale;
        if (mask && a->mask.type == BOOLEAN) {
            VECTOR(int8_t, LANES) flags = {0};
            if (seen - i >= LANES) memcpy(&flags, mask + first + i, LANES);
            else memcpy(&flags, mask + first + i, seen - i);
            ivec is_seen;
            UNROLLED for (int j = 0; j < LANES; j++) is_seen[j] = flags[j];
            x = choose(is_seen != 0, x, splat(-INFINITY));
        } else if (mask) {
            vec term = load_up_to(at(mask, first + i, FLOAT32), seen - i, FLOAT32);
            x = choose(term == -INFINITY, term, x + term);
        }
        store(scores + i, x);
    }
    for (i64 i = seen; i < rounded_up(count, LANES); i++) scores[i] = -INFINITY;
}

/* A task has some of the queries of the heads that share their keys, query by query. */
static void attention_task(const void *job, i64 number, float *scratch) {
    const AttentionPlan *plan = job;
    const Attention *a = &plan->of;
    i64 sharing = a->heads / a->groups, down = blocks(sharing * a->queries, plan->row_block);
    i64 top = (down - 1 - number % down) * plan->row_block; /* the longest tasks come first */
    i64 rows = least(plan->row_block, sharing * a->queries - top);
    i64 group = number / down % a->groups, batch = number / down / a->groups;
    i64 width = rounded_up(a->width, LANES), value_width = rounded_up(a->value_width, LANES);
    float *queries = scratch + PRODUCT_SCRATCH, *mixed = queries + rows * width;
    float *scores = mixed + rows * value_width, totals[MOST_ROWS];
    const char *masks[MOST_ROWS];
    i64 ends[MOST_ROWS], first = a->keys, last = 0;
    for (i64 r = 0; r < rows; r++) {
        i64 query = (top + r) / sharing, head = group * sharing + (top + r) % sharing, start = 0;
        widen(row_of(&a->query, batch, head, query), a->width, a->query.type, queries + r * width);
        ends[r] = a->is_causal ? least(a->keys, query + 1) : a->keys;
        if ((masks[r] = a->mask.start ? row_of(&a->mask, batch, head, query) : NULL)) {
            while (ends[r] > last && is_hidden(masks[r], ends[r] - 1, a->mask.type)) ends[r]--;
            while (start < first && is_hidden(masks[r], start, a->mask.type)) start++;
        }
        first = least(first, start), last = most(last, ends[r]);
    }
    i64 count = most(0, last - first), stride = rounded_up(count, LANES) + LANES;
    if (count) {
        Matrix keys = {row_of(&a->key, batch, group, first), 1, a->key.strides[2], a->key.type};
        multiply(queries, width, rows, a->width, keys, count, scores, stride, scratch);
    }
    for (i64 r = 0; r < rows; r++) {
        float *own = scores + r * stride;
        mask_scores(a, masks[r], first, ends[r], count, own);
        float highest = largest(own, rounded_up(count, LANES));
        totals[r] = highest == -INFINITY ? 0 : exponentiate(own, rounded_up(count, LANES), highest, own);
        if (!totals[r]) memset(own, 0, count * sizeof(float));
    }
    if (count) {
        Matrix values = {row_of(&a->value, batch, group, first), a->value.strides[2], 1, a->value.type};
        multiply(scores, stride, rows, count, values, a->value_width, mixed, value_width, scratch);
    }
    for (i64 r = 0; r < rows; r++) {
        i64 query = (top + r) / sharing, head = group * sharing + (top + r) % sharing;
        float *result = (float *)row_of(&a->result, batch, head, query);
        for (i64 i = 0; i < a->value_width; i += LANES)
            store_up_to(result + i, a->value_width - i,
                        totals[r] ? load(mixed + r * value_width + i) / totals[r] : (vec){0});
    }
}

int attention(const Attention *a) {
    i64 all = a->heads / a->groups * a->queries;
    i64 down = blocks(all, a->keys > 1024 ? MOST_ROWS / 2 : MOST_ROWS);
    AttentionPlan plan = {*a, least(all, rounded_up(blocks(all, down), ROWS))};
    i64 scratch = PRODUCT_SCRATCH + plan.row_block * (a->width + a->value_width + a->keys + 4 * LANES);
    return run(attention_task, &plan, a->batch * a->groups * blocks(all, plan.row_block), scratch,
               a->threads, 4.0 * a->batch * a->groups * all * a->keys * a->width);
}
