/* What the tests of gate8.h share. They use the model that tests/python/sample_graphs.py makes. */
#ifndef G8_TESTS_API_HARNESS_H
#define G8_TESTS_API_HARNESS_H

#include <gate8.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#include "../support/counting_allocator.h"

#define KEPT_FILE "tests/files/version1.g8"

enum { X, TOKENS, LENGTHS, INPUTS };
enum { WIDTH = 8, VOCABULARY = 12, OUTPUTS = 72, STATES = 28 };

/* Seeded inputs for one call. */
typedef struct frame {
    g8_tensor inputs[INPUTS];
} frame;

frame make_frame(size_t batch, size_t steps, unsigned seed);
void free_frame(frame *made);

/* The kept model; `counter` may be NULL. */
g8_model *load_kept(allocation_counter *counter);
g8_session *new_session(const g8_model *model);

/* The caller frees it. */
unsigned char *read_whole(const char *path, size_t *size);

size_t bytes_of(const g8_tensor *tensor);
/* Hashes of shapes and bits. */
uint64_t digest(const g8_tensor *tensors, size_t count);
uint64_t state_digest(g8_session *session);
/* Of the outputs of one run; 0 if it fails. Any thread. */
uint64_t step(g8_session *session, const frame *given);

#define assert_ok(status) assert_int_equal(status, G8_OK)
void assert_says(const g8_error *error, const char *words);

#endif
