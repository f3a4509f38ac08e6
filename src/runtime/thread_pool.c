/* gate8's own pool of threads. */
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/memory.h"

/* Waking a thread takes tens of microseconds, as long as a small job. So a thread that is out of
 * work first yields this many times, about a tenth of a millisecond, and only then sleeps. */
enum { SPIN_YIELDS = 256 };

typedef struct thread_pool {
    atomic_long busy_in_process; /* the process in which a session is using the pool; or 0 */
    long process;                /* the one in which the threads below live */
    pthread_mutex_t mutex;
    pthread_cond_t wake, done;
    pthread_t threads[G8_MAX_THREADS];
    size_t wanted, started;

    /* Guarded by the mutex. */
    void (*work)(void *argument, size_t worker);
    void *argument;
    size_t count, taken, finished;
    bool stopping;
    atomic_size_t posted, completed; /* count the jobs; read without the mutex too */
} thread_pool;

/* Called, and returns, with the mutex held. */
static void take_work(thread_pool *pool) {
    while (pool->taken < pool->count) {
        const size_t worker = pool->taken++;
        pthread_mutex_unlock(&pool->mutex);
        pool->work(pool->argument, worker);
        pthread_mutex_lock(&pool->mutex);
        if (++pool->finished == pool->count) {
            pool->completed++;
            pthread_cond_signal(&pool->done);
        }
    }
}

/* Spins, unlocked, until `*count` changes or SPIN_YIELDS pass. Returns with the mutex held. */
static void spin_before_sleeping(thread_pool *pool, const atomic_size_t *count) {
    const size_t before = *count;
    pthread_mutex_unlock(&pool->mutex);
    for (size_t i = 0; i < SPIN_YIELDS; i++) {
        if (*count != before && !pthread_mutex_trylock(&pool->mutex))
            return;
        sched_yield();
    }
    pthread_mutex_lock(&pool->mutex);
}

static void *worker_loop(void *context) {
    thread_pool *pool = context;
    pthread_mutex_lock(&pool->mutex);
    while (!pool->stopping) {
        take_work(pool);
        spin_before_sleeping(pool, &pool->posted);
        if (pool->taken == pool->count && !pool->stopping)
            pthread_cond_wait(&pool->wake, &pool->mutex);
    }
    pthread_mutex_unlock(&pool->mutex);
    return NULL;
}

/* Also runs in the child of a fork, which has the parent's locks but none of its threads. If the
 * system refuses a thread, the others do its share. */
static void start_threads(thread_pool *pool) {
    pool->process = (long)getpid();
    pool->count = pool->taken = pool->started = 0;
    pthread_mutex_init(&pool->mutex, NULL);
    pthread_cond_init(&pool->wake, NULL);
    pthread_cond_init(&pool->done, NULL);
    while (pool->started < pool->wanted &&
           !pthread_create(&pool->threads[pool->started], NULL, worker_loop, pool))
        pool->started++;
}

static void run(void *context, size_t count, void (*work)(void *, size_t), void *argument) {
    thread_pool *pool = context;
    const long process = (long)getpid();
    if (atomic_exchange(&pool->busy_in_process, process) == process) {
        for (size_t worker = 0; worker < count; worker++)
            work(argument, worker);
        return;
    }
    if (pool->process != process)
        start_threads(pool);
    pthread_mutex_lock(&pool->mutex);
    pool->work = work;
    pool->argument = argument;
    pool->count = count;
    pool->taken = pool->finished = 0;
    pool->posted++;
    pthread_cond_broadcast(&pool->wake);
    take_work(pool);
    if (pool->finished < count)
        spin_before_sleeping(pool, &pool->completed);
    while (pool->finished < count)
        pthread_cond_wait(&pool->done, &pool->mutex);
    pthread_mutex_unlock(&pool->mutex);
    atomic_store(&pool->busy_in_process, 0);
}

g8_status g8_pool_create(size_t threads, g8_pool *pool, g8_error *error) {
    if (!pool || threads < 1 || threads > G8_MAX_THREADS)
        return g8_fail(error, G8_ERROR_ARGUMENT,
                       "g8_pool_create needs a pool to fill in, and 1 to %d threads",
                       G8_MAX_THREADS);
    const g8_memory memory = g8_memory_from(NULL);
    thread_pool *own = g8_allocate_zeros(&memory, 1, sizeof *own, error);
    if (!own)
        return G8_ERROR_MEMORY;
    atomic_init(&own->busy_in_process, 0);
    atomic_init(&own->posted, 0);
    atomic_init(&own->completed, 0);
    own->wanted = threads - 1;
    start_threads(own);
    *pool = (g8_pool){threads, run, own};
    return G8_OK;
}

void g8_pool_free(g8_pool *pool) {
    if (!pool || pool->run != run)
        return;
    thread_pool *own = pool->context;
    if (own->process == (long)getpid()) {
        pthread_mutex_lock(&own->mutex);
        own->stopping = true;
        pthread_cond_broadcast(&own->wake);
        pthread_mutex_unlock(&own->mutex);
        for (size_t i = 0; i < own->started; i++)
            pthread_join(own->threads[i], NULL);
        pthread_cond_destroy(&own->wake);
        pthread_cond_destroy(&own->done);
        pthread_mutex_destroy(&own->mutex);
    }
    const g8_memory memory = g8_memory_from(NULL);
    g8_release(&memory, own);
    *pool = (g8_pool){0};
}
