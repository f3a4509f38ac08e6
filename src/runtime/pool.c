/* gate8's own pool of threads. */
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/memory.h"

/* Waking a thread takes tens of microseconds, as long as a small job. So a thread that is out of
 * work first yields this many times, about a tenth of a millisecond, and only then sleeps. */
enum { PATIENCE = 256 };

typedef struct team {
    atomic_long user; /* the process in which a session is using the team; or 0 */
    long process;     /* the one in which the threads below live */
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
} team;

/* Called, and returns, with the mutex held. */
static void take_work(team *crew) {
    while (crew->taken < crew->count) {
        const size_t worker = crew->taken++;
        pthread_mutex_unlock(&crew->mutex);
        crew->work(crew->argument, worker);
        pthread_mutex_lock(&crew->mutex);
        if (++crew->finished == crew->count) {
            crew->completed++;
            pthread_cond_signal(&crew->done);
        }
    }
}

/* Lets go of the mutex until the count changes, or patience runs out. */
static void linger(team *crew, const atomic_size_t *count) {
    const size_t before = *count;
    pthread_mutex_unlock(&crew->mutex);
    for (size_t i = 0; i < PATIENCE; i++) {
        if (*count != before && !pthread_mutex_trylock(&crew->mutex))
            return;
        sched_yield();
    }
    pthread_mutex_lock(&crew->mutex);
}

static void *serve(void *context) {
    team *crew = context;
    pthread_mutex_lock(&crew->mutex);
    while (!crew->stopping) {
        take_work(crew);
        linger(crew, &crew->posted);
        if (crew->taken == crew->count && !crew->stopping)
            pthread_cond_wait(&crew->wake, &crew->mutex);
    }
    pthread_mutex_unlock(&crew->mutex);
    return NULL;
}

/* Also runs in the child of a fork, which has the parent's locks but none of its threads. If the
 * system refuses a thread, the others do its share. */
static void start(team *crew) {
    crew->process = (long)getpid();
    crew->count = crew->taken = crew->started = 0;
    pthread_mutex_init(&crew->mutex, NULL);
    pthread_cond_init(&crew->wake, NULL);
    pthread_cond_init(&crew->done, NULL);
    while (crew->started < crew->wanted &&
           !pthread_create(&crew->threads[crew->started], NULL, serve, crew))
        crew->started++;
}

static void run(void *context, size_t count, void (*work)(void *, size_t), void *argument) {
    team *crew = context;
    const long process = (long)getpid();
    if (atomic_exchange(&crew->user, process) == process) {
        for (size_t worker = 0; worker < count; worker++)
            work(argument, worker);
        return;
    }
    if (crew->process != process)
        start(crew);
    pthread_mutex_lock(&crew->mutex);
    crew->work = work;
    crew->argument = argument;
    crew->count = count;
    crew->taken = crew->finished = 0;
    crew->posted++;
    pthread_cond_broadcast(&crew->wake);
    take_work(crew);
    if (crew->finished < count)
        linger(crew, &crew->completed);
    while (crew->finished < count)
        pthread_cond_wait(&crew->done, &crew->mutex);
    pthread_mutex_unlock(&crew->mutex);
    atomic_store(&crew->user, 0);
}

g8_status g8_pool_create(size_t threads, g8_pool *pool, g8_error *error) {
    if (!pool || threads < 1 || threads > G8_MAX_THREADS)
        return g8_fail(error, G8_ERROR_ARGUMENT,
                       "g8_pool_create needs a pool to fill in, and 1 to %d threads",
                       G8_MAX_THREADS);
    const g8_memory memory = g8_memory_from(NULL);
    team *crew = g8_allocate_zeros(&memory, 1, sizeof *crew, error);
    if (!crew)
        return G8_ERROR_MEMORY;
    atomic_init(&crew->user, 0);
    atomic_init(&crew->posted, 0);
    atomic_init(&crew->completed, 0);
    crew->wanted = threads - 1;
    start(crew);
    *pool = (g8_pool){threads, run, crew};
    return G8_OK;
}

void g8_pool_free(g8_pool *pool) {
    if (!pool || pool->run != run)
        return;
    team *crew = pool->context;
    if (crew->process == (long)getpid()) {
        pthread_mutex_lock(&crew->mutex);
        crew->stopping = true;
        pthread_cond_broadcast(&crew->wake);
        pthread_mutex_unlock(&crew->mutex);
        for (size_t i = 0; i < crew->started; i++)
            pthread_join(crew->threads[i], NULL);
        pthread_cond_destroy(&crew->wake);
        pthread_cond_destroy(&crew->done);
        pthread_mutex_destroy(&crew->mutex);
    }
    const g8_memory memory = g8_memory_from(NULL);
    g8_release(&memory, crew);
    *pool = (g8_pool){0};
}
