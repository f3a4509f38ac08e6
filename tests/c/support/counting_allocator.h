/* An allocator that counts, gives odd addresses full of garbage, and can refuse one request. */
#ifndef G8_TESTS_SUPPORT_COUNTING_ALLOCATOR_H
#define G8_TESTS_SUPPORT_COUNTING_ALLOCATOR_H

#include <gate8.h>
#include <stdatomic.h>

typedef struct allocation_counter {
    atomic_size_t requests;
    atomic_size_t live;
    size_t refused; /* the request to refuse, counted from 1; or 0 */
} allocation_counter;

/* `counter` must outlive all that is allocated with the result. */
g8_options options_for(allocation_counter *counter);

#endif
