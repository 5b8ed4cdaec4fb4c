/* One recording, from the moment it is queued until its waiters have been told. */
#include "core.h"

static int create(void *context, void **item) {
    (void)context;
    return (*item = gev_alloc(sizeof(gev_mark))) ? GEV_OK : GEV_E_MEMORY;
}

static void discard(void *context, void *item) {
    (void)context;
    free(item);
}

static gev_pool pool = {.create = create, .destroy = discard};

void gev_marks_shrink(size_t keep) { gev_pool_shrink(&pool, keep); }

static void recycle(gev_job *job) {
    gev_mark *mark = GEV_OWNER(job, gev_mark, object.end);
    if (mark->event && !gev_driver_enter(mark->driver))
        mark->driver->table.event_release(mark->event);
    gev_object_gone(&mark->object);
#ifdef GEV_NO_RECYCLING /* For AddressSanitizer, which must see each mark's end. */
    free(mark);
#else
    gev_pool_give(&pool, mark);
#endif
}

/* Returns the lane, whose pin is now the caller's. */
static gev_lane *leave_lane(gev_mark *mark) {
    gev_lane *lane = mark->lane;
    gev_unlink(&mark->link);
    if (mark->arrived) lane->held_back--;
    mark->lane = NULL;
    gev_lane_prune(lane);
    return lane;
}

static bool owns_driver_object(gev_mark *mark) { return mark->event && !mark->driver->on_host; }

/* Locked. A finalizer may not enter a driver, so a driver's object is left for later. */
static void retire(gev_mark *mark) {
    if (mark->lane) gev_lane_unpin(leave_lane(mark));
    gev_release_locked(mark->failure);
    if (owns_driver_object(mark)) gev_litter(mark->driver, &mark->object.end, recycle);
}

static void destroy(gev_job *job) {
    gev_mark *mark = GEV_OWNER(job, gev_mark, object.end);
    bool later = owns_driver_object(mark);
    if (later || mark->state != GEV_OK) {
        gev_lock();
        retire(mark);
        gev_unlock();
    }
    if (!later) recycle(job);
}

bool gev_mark_discard(gev_mark *mark) {
    if (!mark || !owns_driver_object(mark)) return false;
    if (gev_was_last(&mark->object)) retire(mark);
    return true;
}

/* `lane` may be NULL. Each turn of the lock is a few percent of a record, so this takes one. */
static gev_mark *make(gev_driver *driver, int device, uint32_t flags, gev_lane *lane) {
    void *item;
    gev_lock();
    if (!gev_pool_pop(&pool, &item)) {
        gev_unlock();
        if (create(NULL, &item)) return NULL;
        gev_lock();
    }
    if (lane) lane->pins++;
    gev_unlock();
    gev_mark *mark = memset(item, 0, sizeof *mark);
    gev_object_init(&mark->object, GEV_KIND_MARK, destroy);
    atomic_init(&mark->state, GEV_PENDING);
    mark->driver = driver;
    mark->device = device;
    mark->flags = flags;
    mark->ticket = gev_ticket();
    mark->lane = lane;
    gev_list_init(&mark->waiters);
    return mark;
}

gev_mark *gev_mark_new(gev_stream *stream, uint32_t flags) {
    return make(stream->driver, stream->device, flags, stream->lane);
}

gev_mark *gev_mark_loose(gev_driver *driver, int device, uint32_t flags) {
    gev_mark *mark = make(driver, device, flags, NULL);
    if (!mark) return NULL;
    gev_lock();
    bool placed = (mark->lane = gev_lane_new(driver));
    gev_unlock();
    if (placed) return mark;
    gev_release(mark);
    return NULL;
}

gev_mark *gev_mark_done(gev_driver *driver, int device) {
    gev_mark *mark = make(driver, device, 0, NULL);
    if (mark) mark->state = GEV_OK;
    return mark;
}

/* Listed only now, so that the poller meets marks in the order in which the driver has them. */
void gev_mark_publish(gev_mark *mark, int status) {
    if (mark->state != GEV_PENDING) return;
    if (status == GEV_CAPTURED) {
        gev_lane_unpin(leave_lane(mark));
        mark->state = GEV_CAPTURED;
    } else {
        gev_list_append(&mark->lane->pending, &mark->link);
        gev_lane_retry(mark->lane);
    }
}

static void settle(gev_mark *mark) {
    gev_lane *lane = mark->lane;
    gev_failure *earlier = gev_lane_failure(lane, mark->ticket);
    if (earlier) {
        gev_release_locked(mark->failure);
        gev_retain(mark->failure = earlier);
    } else if (mark->failure && lane->of_stream) {
        /* The stream carries it too: the mark may be one that the user never looks at. */
        gev_lane_fail(lane, mark->failure, mark->ticket);
    }
    leave_lane(mark);
    atomic_store_explicit(&mark->state, mark->failure ? GEV_FAILED : GEV_OK, memory_order_release);
    for (gev_link *link; (link = gev_list_pop(&mark->waiters));) {
        gev_waiter *waiter = GEV_OWNER(link, gev_waiter, link);
        gev_poller_unwatch(lane);
        waiter->fire(waiter);
    }
    gev_lane_unpin(lane);
}

void gev_mark_arrive(gev_mark *mark, int64_t host_time, int64_t device_time, gev_failure *failure) {
    if (mark->arrived || mark->state != GEV_PENDING) {
        gev_release_locked(failure);
        return;
    }
    mark->arrived = true;
    mark->lane->held_back++;
    mark->host_time = host_time;
    mark->device_time = device_time;
    mark->failure = failure;
    /* A driver's error is news at once, even if the wait ahead never ends. */
    if (failure || !gev_mark_blocker(mark)) settle(mark);
}

void gev_mark_complete(gev_mark *mark, int64_t host_time, int64_t device_time, const char *error) {
    gev_failure *failure = error ? gev_failure_or_fallback(gev_failure_new(error, 0)) : NULL;
    gev_lock();
    gev_mark_arrive(mark, host_time, device_time, failure);
    gev_unlock();
}

static void retry(gev_job *job) {
    gev_lane *lane = GEV_OWNER(job, gev_lane, retry);
    gev_lock();
    lane->retrying = false;
    for (gev_link *at = lane->pending.next; at != &lane->pending && lane->held_back;) {
        gev_mark *mark = GEV_OWNER(at, gev_mark, link);
        at = at->next;
        if (gev_mark_blocker(mark)) break;
        if (mark->arrived && gev_try_retain(mark)) {
            settle(mark);
            gev_release_locked(mark);
        }
    }
    gev_lane_unpin(lane);
    gev_unlock();
}

void gev_lane_retry(gev_lane *lane) {
    if (lane->retrying || !lane->held_back) return;
    lane->retrying = true;
    lane->pins++;
    gev_defer(&lane->retry, retry);
}

void gev_mark_poll(gev_mark *mark) {
    if (!mark->driver->table.query || !mark->event || gev_driver_enter(mark->driver)) return;
    int status = mark->driver->table.query(mark->event);
    if (status != GEV_PENDING)
        gev_mark_complete(mark, gev_now(), 0, status ? gev_error_message() : NULL);
}

/* The device is past `mark`, so it is past whatever that waited for: ask, in place of leaving the
 * mark pending until the poller does. */
static void poll_blockers(gev_mark *mark) {
    for (uint64_t asked = 0; mark->state == GEV_PENDING;) {
        gev_lock();
        gev_mark *next = mark;
        while (next && next->arrived) next = gev_mark_blocker(next);
        if (next && (next == mark || next->ticket == asked)) next = NULL;
        gev_retain(next);
        gev_unlock();
        if (!next) return;
        asked = next->ticket;
        gev_mark_poll(next);
        gev_release(next);
    }
}

int gev_mark_query(gev_mark *mark) {
    int status = mark ? gev_driver_usable(mark->driver) : gev_fail_null();
    if (status) return status;
    if (mark->state == GEV_CAPTURED)
        return gev_fail(GEV_E_STATE,
                        "the stream was capturing a graph, so this marks no time: ask after the "
                        "capture, or create the event with external=True to follow replays");
    if (mark->state == GEV_PENDING && mark->driver->table.query) {
        gev_mark_poll(mark);
        poll_blockers(mark);
    }
    status = mark->state;
    if (status != GEV_PENDING && mark->flags & GEV_INTERPROCESS) {
        gev_lock(); /* Its completer may still be telling the other processes. */
        gev_unlock();
    }
    return status;
}

gev_failure *gev_mark_failure(gev_mark *mark) {
    if (!mark || mark->state != GEV_FAILED) {
        gev_fail(GEV_E_STATE, "the recording has not failed");
        return NULL;
    }
    gev_retain(mark->failure);
    return mark->failure;
}

int gev_watch(gev_waiter *waiter, gev_mark *mark, void (*fire)(gev_waiter *)) {
    waiter->mark = mark;
    waiter->fire = fire;
    if (mark->state != GEV_PENDING) {
        fire(waiter);
        return GEV_OK;
    }
    int status = gev_poller_watch(mark);
    if (!status) gev_list_append(&mark->waiters, &waiter->link);
    return status;
}

void gev_unwatch(gev_waiter *waiter) {
    if (!gev_linked(&waiter->link)) return;
    gev_unlink(&waiter->link);
    gev_poller_unwatch(waiter->mark->lane);
}
