/* Recycles objects that are dear to make. Items that lay unused for a whole period are surplus,
 * and are destroyed in place of being given back. */
#include "core.h"

#define CAPACITY (sizeof((gev_pool *)0)->items / sizeof(void *))
#define PERIOD (2 * CAPACITY) /* In takes: long enough to see the whole of a steady rhythm. */

static gev_pool *pools; /* Those of backends. */

gev_pool *gev_pool_new(int (*create)(void *, void **), void (*destroy)(void *, void *),
                       void *context) {
    gev_pool *pool = gev_alloc(sizeof *pool);
    if (!pool) return NULL;
    pool->create = create;
    pool->destroy = destroy;
    pool->context = context;
    gev_lock();
    pool->next = pools;
    pools = pool;
    gev_unlock();
    return pool;
}

bool gev_pool_pop(gev_pool *pool, void **item) {
    bool found = pool->count > 0;
    if (found) *item = pool->items[--pool->count];
    if (pool->count < pool->fewest) pool->fewest = pool->count;
    if (++pool->takes == PERIOD) {
        pool->surplus = pool->fewest;
        pool->fewest = pool->count;
        pool->takes = 0;
    }
    if (pool->surplus > pool->count) pool->surplus = pool->count;
    return found;
}

int gev_pool_take(gev_pool *pool, void **item) {
    gev_lock();
    bool found = gev_pool_pop(pool, item);
    gev_unlock();
    return found ? GEV_OK : pool->create(pool->context, item);
}

void gev_pool_give(gev_pool *pool, void *item) {
    gev_lock();
    bool keep = !pool->surplus && pool->count < CAPACITY;
    if (keep)
        pool->items[pool->count++] = item;
    else if (pool->surplus)
        pool->surplus--;
    gev_unlock();
    if (!keep) pool->destroy(pool->context, item);
}

void gev_pool_shrink(gev_pool *pool, size_t keep) {
    gev_lock();
    while (pool->count > keep) {
        void *item = pool->items[--pool->count];
        pool->fewest = pool->surplus = 0;
        gev_unlock();
        pool->destroy(pool->context, item);
        gev_lock();
    }
    gev_unlock();
}

void gev_pools_shrink(size_t keep) {
    gev_lock();
    gev_pool *pool = pools;
    gev_unlock();
    for (; pool; pool = pool->next) gev_pool_shrink(pool, keep);
}

/* The parent's driver objects must not be touched. */
void gev_pools_forked(void) {
    for (gev_pool *pool = pools; pool; pool = pool->next)
        pool->count = pool->fewest = pool->surplus = 0;
}
