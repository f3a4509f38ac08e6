/* Measures one core's limits, and prints them as JSON: int8 multiply-adds a second with the named
 * kernel set's instruction, and bytes a second read from blocks of each size. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define TWELVE(op) op(0) op(1) op(2) op(3) op(4) op(5) op(6) op(7) op(8) op(9) op(10) op(11)

enum { ROUNDS = 20000, LOAD_BYTES = 256 };

/* Each probe makes 12 independent products a round; each read takes LOAD_BYTES. */
typedef struct instruction_set {
    const char *name;
    void (*probe)(void);
    double multiply_adds; /* of one product */
    void (*read)(const char *block, size_t bytes);
} instruction_set;

#define PROBE(name, before, op, after)                                                             \
    static void name(void) {                                                                       \
        before;                                                                                    \
        for (int round = 0; round < ROUNDS; round++)                                               \
            __asm__ volatile(TWELVE(op)::: "memory", VECTORS);                                     \
        after;                                                                                     \
    }
#define READ(name, ...)                                                                            \
    static void name(const char *block, size_t bytes) {                                            \
        for (const char *at = block; at < block + bytes; at += LOAD_BYTES)                         \
            __asm__ volatile(__VA_ARGS__::"r"(at) : "memory", VECTORS);                            \
    }

#if defined(__x86_64__)
#include <sys/syscall.h>
#include <unistd.h>

#define VECTORS                                                                                    \
    "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11"
#define CLEAR __asm__ volatile("vzeroupper")
/* AVX2's fastest exact product. Its sums need further instructions, which other pipes can take. */
#define WORDS(i) "vpmaddwd %%ymm14, %%ymm15, %%ymm" #i "\n"
#define DOT256(i) "%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm" #i "\n"
#define DOT512(i) "vpdpbusd %%zmm14, %%zmm15, %%zmm" #i "\n"
#define TILES(i) ".irp t,0,1,2,3\n tdpbusd %%tmm6, %%tmm5, %%tmm\\t\n .endr\n"

static void configure_tiles(void) {
    unsigned char shapes[64] = {1};
    for (int tile = 0; tile < 8; tile++) {
        shapes[16 + 2 * tile] = 64;
        shapes[48 + tile] = 16;
    }
    syscall(SYS_arch_prctl, 0x1023, 18); /* asks Linux for the tile registers */
    __asm__ volatile("ldtilecfg %0" ::"m"(shapes));
}

PROBE(words, CLEAR, WORDS, CLEAR)
PROBE(dot256, CLEAR, DOT256, CLEAR)
PROBE(dot512, CLEAR, DOT512, CLEAR)
PROBE(tiles, configure_tiles(), TILES, __asm__ volatile("tilerelease"))
READ(read256, ".irp i,0,1,2,3,4,5,6,7\n vmovdqa 32*\\i(%0), %%ymm\\i\n .endr")
READ(read512, ".irp i,0,1,2,3\n vmovdqa64 64*\\i(%0), %%zmm\\i\n .endr")

static const instruction_set SETS[] = {{"avx2", words, 16, read256},
                                       {"avxvnni", dot256, 32, read256},
                                       {"avx512vnni", dot512, 64, read512},
                                       {"amx", tiles, 4 * 16384, read512},
                                       {NULL, NULL, 0, NULL}};
#elif defined(__aarch64__)
#define VECTORS "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11"
#define BYTES(i) "smull v" #i ".8h, v30.8b, v31.8b\n"
#define DOT(i) ".arch armv8.2-a+dotprod\n sdot v" #i ".4s, v30.16b, v31.16b\n"
#define MATRIX(i) ".arch armv8.2-a+i8mm\n smmla v" #i ".4s, v30.16b, v31.16b\n"

PROBE(bytes, , BYTES, )
PROBE(dot, , DOT, )
PROBE(matrix, , MATRIX, )
READ(read128, ".irp i,0,1,2,3,4,5,6,7\n ldp q\\i, q8, [%0, 32*\\i]\n .endr")

static const instruction_set SETS[] = {{"neon", bytes, 8, read128},
                                       {"neondot", dot, 16, read128},
                                       {"i8mm", matrix, 32, read128},
                                       {NULL, NULL, 0, NULL}};
#else
static const instruction_set SETS[] = {{NULL, NULL, 0, NULL}};
#endif

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* The best of many short tries: of the probe if `bytes` is 0, else of reading that many. */
static double best_rate(const instruction_set *set, const char *block, size_t bytes) {
    const size_t passes = bytes ? 1 + ((size_t)8 << 20) / bytes : 0;
    const double work = bytes ? (double)(passes * bytes) : 12.0 * ROUNDS * set->multiply_adds;
    double best = 0.0;
    for (int attempt = 0; attempt < 20; attempt++) {
        const double start = now();
        if (!bytes)
            set->probe();
        for (size_t pass = 0; pass < passes; pass++)
            set->read(block, bytes);
        const double rate = work / (now() - start);
        best = rate > best ? rate : best;
    }
    return best;
}

int main(int count, char **arguments) {
    const size_t largest = (size_t)128 << 20;
    const instruction_set *set = SETS;
    while (count == 2 && set->name && strcmp(set->name, arguments[1]) != 0)
        set++;
    char *block = count == 2 && set->name ? aligned_alloc(4096, largest) : NULL;
    if (!block) {
        fputs("usage: limits KERNEL_SET, a vector one that this CPU has\n", stderr);
        return 2;
    }
    memset(block, 1, largest);
    printf("{\"peak\": %g, \"bandwidth\": {", best_rate(set, NULL, 0));
    for (size_t bytes = 16 << 10; bytes <= largest; bytes *= 2)
        printf("\"%zu\": %g%s", bytes, best_rate(set, block, bytes),
               bytes < largest ? ", " : "}}\n");
    free(block);
    return 0;
}
