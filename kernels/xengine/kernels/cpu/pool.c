#include "pool.h"

#include <pthread.h>

typedef struct Offer {
    void (*work)(void *context, ptrdiff_t seat);
    void *context;
    ptrdiff_t free_seats, n_working;
    struct Offer *next;
} Offer;

/* The mutex guards the pool and the counts of every offer. */
typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t offered, finished;
    Offer *offers;
    ptrdiff_t n_threads;
} Pool;

#define EMPTY_POOL {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER, NULL, 0}

static Pool pool = EMPTY_POOL;

/* A forked child has none of the threads, and may have been given a locked mutex. */
static void forget_threads(void) { pool = (Pool)EMPTY_POOL; }

__attribute__((constructor)) static void watch_for_forks(void)
{
    pthread_atfork(NULL, NULL, forget_threads);
}

static void *serve(void *unused)
{
    pthread_mutex_lock(&pool.mutex);
    for (;;) {
        Offer *offer = pool.offers;
        while (offer && !offer->free_seats)
            offer = offer->next;
        if (!offer) {
            pthread_cond_wait(&pool.offered, &pool.mutex);
            continue;
        }
        const ptrdiff_t seat = offer->free_seats--;
        offer->n_working++;
        pthread_mutex_unlock(&pool.mutex);
        offer->work(offer->context, seat);
        pthread_mutex_lock(&pool.mutex);
        if (--offer->n_working == 0)
            pthread_cond_broadcast(&pool.finished);
    }
    return unused;
}

static void post(Offer *offer)
{
    pthread_mutex_lock(&pool.mutex);
    pthread_t thread;
    while (pool.n_threads < offer->free_seats && pthread_create(&thread, NULL, serve, NULL) == 0) {
        pthread_detach(thread);
        pool.n_threads++;
    }
    offer->next = pool.offers;
    pool.offers = offer;
    pthread_mutex_unlock(&pool.mutex);
    pthread_cond_broadcast(&pool.offered);
}

static void withdraw(Offer *offer)
{
    pthread_mutex_lock(&pool.mutex);
    Offer **link = &pool.offers;
    while (*link != offer)
        link = &(*link)->next;
    *link = offer->next;
    while (offer->n_working)
        pthread_cond_wait(&pool.finished, &pool.mutex);
    pthread_mutex_unlock(&pool.mutex);
}

void share_work(void (*work)(void *context, ptrdiff_t seat), void *context, ptrdiff_t n_seats)
{
    Offer offer = {.work = work, .context = context, .free_seats = n_seats - 1};
    if (n_seats > 1)
        post(&offer);
    work(context, 0);
    if (n_seats > 1)
        withdraw(&offer);
}
