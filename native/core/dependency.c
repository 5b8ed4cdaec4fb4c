/* A stream's wait for a mark. The order comes from the backend's own wait or from a gate; the
 * outcome always comes through here, because no driver knows about another one's failures. */
#include "core.h"

typedef struct {
    gev_link link; /* In the lane's `waits`. */
    gev_lane *lane;
    uint64_t ticket;
    gev_waiter waiter;
    gev_gate gate;
    gev_failure *blank; /* Made in advance: taking a failure over must not fail. */
    gev_job job;
} dependency;

gev_mark *gev_lane_blocker(gev_lane *lane, uint64_t ticket) {
    if (!lane || gev_list_empty(&lane->waits)) return NULL;
    dependency *first = GEV_OWNER(lane->waits.next, dependency, link);
    return first->ticket < ticket ? first->waiter.mark : NULL;
}

gev_mark *gev_mark_blocker(gev_mark *mark) { return gev_lane_blocker(mark->lane, mark->ticket); }

static void finish(gev_job *job) {
    dependency *wait = GEV_OWNER(job, dependency, job);
    gev_mark *mark = wait->waiter.mark;
    gev_stream *stream = wait->gate.stream;
    bool native = stream && stream->driver == mark->driver && mark->state == GEV_OK;
    gev_gate_open(&wait->gate, native ? mark->event : NULL);
    gev_release(mark);
    gev_release(wait->blank);
    free(wait);
}

static void decide(gev_waiter *waiter) {
    dependency *wait = GEV_OWNER(waiter, dependency, waiter);
    if (waiter->mark->state == GEV_FAILED)
        gev_lane_take_over(wait->lane, wait->blank, waiter->mark->failure, wait->ticket);
    gev_unlink(&wait->link);
    gev_lane_retry(wait->lane);
    gev_lane_unpin(wait->lane);
    gev_defer(&wait->job, finish);
}

static int depend(gev_stream *stream, gev_mark *mark, bool gated) {
    dependency *wait = gev_alloc(sizeof *wait);
    if (!wait) return GEV_E_MEMORY;
    int status = (wait->blank = gev_failure_new("", 0)) ? GEV_OK : GEV_E_MEMORY;
    if (!status && gated) status = gev_gate_close(&wait->gate, stream);
    if (status) {
        gev_release(wait->blank);
        free(wait);
        return status;
    }
    gev_retain(mark);
    gev_lock();
    wait->lane = stream->lane;
    wait->lane->pins++;
    wait->ticket = gev_ticket();
    gev_list_append(&wait->lane->waits, &wait->link);
    status = gev_watch(&wait->waiter, mark, decide);
    if (status) decide(&wait->waiter);
    gev_unlock();
    return status;
}

/* Locked. Whether something other than its own driver could make the mark fail. */
static bool may_fail(gev_mark *mark) {
    if (mark->state != GEV_PENDING) return mark->state == GEV_FAILED;
    return !mark->driver->table.query || !mark->event || gev_mark_blocker(mark) ||
           gev_lane_failure(mark->lane, mark->ticket);
}

int gev_mark_may_fail(gev_mark *mark) {
    gev_lock();
    bool answer = mark && may_fail(mark);
    gev_unlock();
    return answer;
}

int gev_queue_wait(gev_stream *stream, gev_mark *mark) {
    if (!stream || !mark) return gev_fail_null();
    int status = gev_driver_usable(mark->driver);
    if (!status) status = gev_stream_usable(stream);
    if (status || mark->state == GEV_OK) return status;

    int (*wait)(void *, void *) = stream->driver->table.wait;
    status = GEV_DECLINED;
    if (wait && mark->driver == stream->driver && mark->event && mark->state != GEV_FAILED) {
        gev_will_block();
        status = wait(stream->native, mark->event);
        if (status < 0) return status;
    }
    bool follow = status == GEV_PENDING, ordered = follow || status == GEV_OK;
    if (!ordered && (status = gev_mark_query(mark)) <= GEV_OK) return status;

    gev_lock();
    bool gated = !ordered && mark->state == GEV_PENDING && mark->lane != stream->lane;
    bool needed = gated || follow || may_fail(mark);
    gev_unlock();
    return needed ? depend(stream, mark, gated) : GEV_OK;
}
