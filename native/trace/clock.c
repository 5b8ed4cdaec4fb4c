/* Device times on the host's clock.
 *
 * A device only tells the time between two of its marks. So the reader records one, the anchor, on
 * an idle stream of its own, and knows that it was reached between queuing it and seeing it
 * complete. The estimate moves only when it is shown to be wrong, which keeps durations true. */
#include "trace.h"

/* Clocks drift apart, and CUDA's answer is a float, which is coarse over a long time. */
#define ANCHOR_LIFE GEV_SECOND
#define FIRST_ANCHORS 8 /* The first is slow, on a new stream. */
#define ANCHOR_PATIENCE (250 * GEV_MILLISECOND)

typedef struct trace_clock {
    struct trace_clock *next;
    gev_driver *driver;
    int device;
    gev_stream *stream;
    gev_mark *anchor, *overdue;
    int64_t time, earliest, latest; /* Of the anchor. */
    int64_t renew_at;
} trace_clock;

static int64_t clamp(int64_t value, int64_t low, int64_t high) {
    return gev_max(low, gev_min(value, high));
}

/* Unlike gev_mark_elapsed, this answers for a mark that only inherited a failure. */
static bool between(gev_mark *from, gev_mark *to, int64_t *time) {
    if (from->driver->table.elapsed) {
        double ms = 0;
        int status = gev_driver_enter(from->driver);
        if (!status) status = from->driver->table.elapsed(from->event, to->event, &ms);
        *time = (int64_t)(ms * (double)GEV_MILLISECOND);
        if (status != GEV_DECLINED) return !status;
    }
    *time = to->device_time - from->device_time;
    return from->device_time && to->device_time;
}

static void adopt(trace_clock *clock, gev_mark *mark, int64_t queued) {
    int64_t later;
    bool follows = clock->anchor && between(clock->anchor, mark, &later);
    clock->earliest = queued;
    clock->latest = gev_max(queued, mark->host_time);
    clock->time = follows ? clamp(clock->time + later, clock->earliest, clock->latest) : queued;
    gev_retain(mark);
    gev_release(clock->anchor);
    clock->anchor = mark;
}

/* False if it is no use trying again now. */
static bool renew(trace_clock *clock) {
    /* The stream may share a hardware queue with one that is held. */
    if (clock->overdue && gev_mark_query(clock->overdue) == GEV_PENDING) return false;
    gev_release(clock->overdue);
    clock->overdue = NULL;
    if (!clock->stream)
        clock->stream = gev_stream_open(clock->driver, clock->device, GEV_STREAM_NEW, 0, 0);
    int64_t queued = gev_now();
    gev_mark *mark = clock->stream ? gev_queue_record(clock->stream, GEV_TIMING) : NULL;
    if (!mark) return false;
    if (gev_marks_wait(&mark, 1, ANCHOR_PATIENCE, true, NULL)) {
        clock->overdue = mark;
        return false;
    }
    if (mark->driver->table.elapsed || mark->device_time) adopt(clock, mark, queued);
    gev_release(mark);
    return true;
}

static trace_clock *clock_of(gev_trace *trace, gev_mark *mark) {
    trace_clock *clock = trace->clocks;
    while (clock && (clock->driver != mark->driver || clock->device != mark->device))
        clock = clock->next;
    if (!clock) {
        if (!(clock = gev_alloc(sizeof *clock))) return NULL;
        *clock = (trace_clock){trace->clocks, mark->driver, mark->device, .renew_at = 0};
        trace->clocks = clock;
    }
    if (gev_now() >= clock->renew_at) {
        for (int left = clock->anchor ? 1 : FIRST_ANCHORS; left && renew(clock); left--) {
        }
        clock->renew_at = gev_deadline(ANCHOR_LIFE);
    }
    return clock;
}

int64_t gev_trace_place(gev_trace *trace, gev_mark *mark, int64_t queued) {
    if (!mark->driver->table.elapsed && !mark->device_time) return mark->host_time;
    trace_clock *clock = clock_of(trace, mark);
    if (clock && !clock->anchor && mark->state == GEV_OK) adopt(clock, mark, queued);
    int64_t later;
    if (!clock || !clock->anchor || !between(clock->anchor, mark, &later))
        return mark->driver->table.query ? 0 : mark->host_time; /* A poll can be very late. */
    int64_t time = clamp(clock->time + later, queued, mark->host_time);
    clock->time = clamp(time - later, clock->earliest, clock->latest);
    return time;
}

void gev_trace_forget_clocks(gev_trace *trace) {
    for (trace_clock *clock; (clock = trace->clocks); free(clock)) {
        trace->clocks = clock->next;
        gev_release(clock->anchor);
        gev_release(clock->overdue);
        gev_release(clock->stream);
    }
}
