/* Vectors of floats, and threads. The build turns off the compiler's own fusing of products and
   sums, so every rounding is written out in these files. */
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

#ifndef LANES
#ifdef __AVX512F__
#define LANES 16
#else
#define LANES 8
#endif
#endif

#define INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline)) void
#define UNROLLED _Pragma("GCC unroll 16")
#define VECTOR(type, count) __attribute__((vector_size(sizeof(type) * (count)), aligned(1))) type

typedef int64_t i64;
typedef VECTOR(float, LANES) vec;
typedef VECTOR(int32_t, LANES) ivec;
typedef VECTOR(uint32_t, LANES) uvec;
typedef VECTOR(uint16_t, LANES) hvec;
typedef VECTOR(float, 4) quad;

enum { FLOAT32, BFLOAT16, FLOAT16, BOOLEAN };

INLINE i64 least(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 most(i64 a, i64 b) { return a > b ? a : b; }
INLINE i64 blocks(i64 count, i64 size) { return (count + size - 1) / size; }
INLINE i64 rounded_up(i64 count, i64 size) { return blocks(count, size) * size; }
INLINE i64 width_of(i64 type) { return type == FLOAT32 ? 4 : type == BOOLEAN ? 1 : 2; }
INLINE const char *at(const void *start, i64 index, i64 type) {
    return (const char *)start + index * width_of(type);
}

INLINE vec splat(float x) { return x - (vec){0}; }
INLINE vec choose(ivec is_first, vec a, vec b) {
    return (vec)((is_first & (ivec)a) | (~is_first & (ivec)b));
}
/* In each quad of lanes: four picks from the same quad of a (0 to 3) and of b (4 to 7). */
typedef union { vec whole; quad parts[LANES / 4]; } Quads;
#define LANE(q, i) (4 * q + i % 4 + i / 4 * LANES)
#define QUAD(q, i, j, k, l) LANE(q, i), LANE(q, j), LANE(q, k), LANE(q, l)
#if LANES == 16
#define PICKS(...) QUAD(0, __VA_ARGS__), QUAD(1, __VA_ARGS__), QUAD(2, __VA_ARGS__), QUAD(3, __VA_ARGS__)
#else
#define PICKS(...) QUAD(0, __VA_ARGS__), QUAD(1, __VA_ARGS__)
#endif
#ifdef __clang__
#define PICK(a, b, ...) __builtin_shufflevector(a, b, PICKS(__VA_ARGS__))
#else
#define PICK(a, b, ...) __builtin_shuffle(a, b, (ivec){PICKS(__VA_ARGS__)})
#endif

INLINE void store(float *to, vec x) { *(vec *)to = x; }

/* Keeps the compiler from loading a value again for each product that it is in. */
INLINE vec in_register(vec x) {
#if (LANES == 8 && defined(__AVX2__)) || defined(__AVX512F__)
    __asm__("" : "+v"(x));
#endif
    return x;
}

/* a * b + c, with one rounding wherever the processor can do that. */
INLINE vec fused(vec a, vec b, vec c) {
#if LANES == 16 && defined(__AVX512F__)
    return _mm512_fmadd_ps(a, b, c);
#elif LANES == 8 && defined(__AVX2__)
    return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
    UNROLLED for (int i = 0; i < LANES; i++) c[i] = __builtin_fmaf(a[i], b[i], c[i]);
    return c;
#else
    return a * b + c;
#endif
}

INLINE vec load_as(const void *from, i64 type) {
    if (type == FLOAT32) return *(const vec *)from;
#if LANES == 16 && defined(__AVX512F__)
    __m256i halves = _mm256_loadu_si256(from);
    if (type == FLOAT16) return _mm512_cvtph_ps(halves);
    return (vec)((uvec)_mm512_cvtepu16_epi32(halves) << 16);
#elif LANES == 8 && defined(__AVX2__)
    __m128i halves = _mm_loadu_si128(from);
    if (type == FLOAT16) return _mm256_cvtph_ps(halves);
    return (vec)((uvec)_mm256_cvtepu16_epi32(halves) << 16);
#else
    uvec bits = __builtin_convertvector(*(const hvec *)from, uvec);
    if (type == BFLOAT16) return (vec)(bits << 16);
    uvec size = (bits & 0x7fff) << 13;
    vec value = choose(size >= 0x0f800000, (vec)(size | 0x7f800000), (vec)size * 0x1p112f);
    return (vec)((uvec)value | (bits & 0x8000) << 16);
#endif
}

INLINE vec load(const float *from) { return *(const vec *)from; }

/* The first `count` values, and then zeros. It reads no further. */
static vec load_few(const void *from, i64 count, i64 type) {
    vec room = {0};
    memcpy(&room, from, count * width_of(type));
    return load_as(&room, type);
}

INLINE vec load_up_to(const void *from, i64 count, i64 type) {
    return count >= LANES ? load_as(from, type) : load_few(from, most(count, 0), type);
}

INLINE void store_up_to(float *to, i64 count, vec x) {
    if (count >= LANES) {
        store(to, x);
    } else {
        vec room = x;
        memcpy(to, &room, count * sizeof(float));
    }
}

INLINE i64 add_lanes(ivec x) {
    i64 total = 0;
    UNROLLED for (int i = 0; i < LANES; i++) total += x[i];
    return total;
}

/* Threads take the next task as they finish one. No sum is ever split between tasks. */
typedef void (*Task)(const void *job, i64 number, float *scratch);
typedef struct {
    Task task;
    const void *job;
    i64 count, scratch, next, has_failed;
} Team;

/* GOMP_parallel, of the OpenMP library that torch uses, so that both share their threads. */
void (*start_team)(void (*)(void *), void *, unsigned, unsigned);

static void take_tasks(void *shared) {
    Team *team = shared;
    void *scratch = NULL;
    if (team->scratch && posix_memalign(&scratch, 64, team->scratch * sizeof(float))) {
        __atomic_store_n(&team->has_failed, 1, __ATOMIC_RELAXED);
        return;
    }
    for (i64 number; (number = __atomic_fetch_add(&team->next, 1, __ATOMIC_RELAXED)) < team->count;)
        team->task(team->job, number, scratch);
    free(scratch);
}

/* Gives 1 if memory ran out. `work` counts products, so that a small job stays in its thread. */
static int run(Task task, const void *job, i64 count, i64 scratch, i64 threads, double work) {
    Team team = {task, job, count, scratch, 0, 0};
    if (start_team && threads > 1 && count > 1 && work > 1 << 16)
        start_team(take_tasks, &team, threads, 0);
    else
        take_tasks(&team);
    return team.has_failed;
}
