/* Phases, from their first mark until their time is in a tally. The core's lock guards it all.
 *
 * There is no thread behind this: each phase that ends collects those that have finished. */
#include "tally.h"

typedef struct {
    gev_link link; /* In its queue once it has ended; among the spares once it is collected. */
    int key;
    uint64_t serial; /* Its place among all that have ended. */
    gev_mark *start, *end;
    int64_t entered; /* In place of the marks, for an open phase that is on the host's clock. */
} phase;

/* The ended phases of one stream. They finish in order, so only the first need be asked, and a
 * stream that is stuck keeps no other's from being collected. */
typedef struct {
    gev_link link, phases;
    const gev_stream *stream; /* Only ever compared. */
} queue;

struct gev_timer {
    gev_object object;
    gev_tally **tallies;
    int key_count;
    uint64_t ended;
    gev_link queues; /* None is empty. */
    gev_link spares;
    int used; /* The phases past this have never been touched, and so take no memory. */
    phase phases[GEV_TIMER_LIMIT];
};

static void destroy(gev_job *job) {
    gev_timer *timer = GEV_OWNER(job, gev_timer, object.end);
    for (int i = 0; i < timer->used; i++) {
        gev_release(timer->phases[i].start);
        gev_release(timer->phases[i].end);
    }
    for (gev_link *link; (link = gev_list_pop(&timer->queues));) free(GEV_OWNER(link, queue, link));
    for (int key = 0; key < timer->key_count; key++) {
        gev_tally_clear(timer->tallies[key]);
        free(timer->tallies[key]);
    }
    free(timer->tallies);
    gev_object_gone(&timer->object);
    free(timer);
}

gev_timer *gev_timer_new(void) {
    gev_timer *timer = gev_alloc(sizeof *timer);
    if (!timer) return NULL;
    gev_object_init(&timer->object, GEV_KIND_TIMER, destroy);
    gev_list_init(&timer->queues);
    gev_list_init(&timer->spares);
    return timer;
}

/* Locked. The array doubles whenever its length is a power of two. */
static int add_tally(gev_timer *timer) {
    int count = timer->key_count;
    if (!(count & (count - 1))) {
        gev_tally **larger = gev_alloc((size_t)gev_max(1, 2 * (int64_t)count) * sizeof *larger);
        if (!larger) return GEV_E_MEMORY;
        if (count) memcpy(larger, timer->tallies, (size_t)count * sizeof *larger);
        free(timer->tallies);
        timer->tallies = larger;
    }
    timer->tallies[count] = gev_alloc(sizeof(gev_tally));
    return timer->tallies[count] ? timer->key_count++ : GEV_E_MEMORY;
}

int gev_timer_key(gev_timer *timer) {
    if (!timer) return gev_fail_null();
    gev_lock();
    int key = add_tally(timer);
    gev_unlock();
    return key;
}

/* Locked. */
static int check_key(gev_timer *timer, int key) {
    if (key >= 0 && key < timer->key_count) return GEV_OK;
    return gev_fail(GEV_E_VALUE, "the timer has no key %d", key);
}

/* Locked. */
static queue *find_queue(gev_timer *timer, const gev_stream *stream) {
    GEV_EACH(at, &timer->queues) {
        if (GEV_OWNER(at, queue, link)->stream == stream) return GEV_OWNER(at, queue, link);
    }
    return NULL;
}

static phase *first_of(queue *ended) { return GEV_OWNER(ended->phases.next, phase, link); }

/* Locked. */
static void retire(gev_timer *timer, phase *done) {
    gev_release_locked(done->start);
    gev_release_locked(done->end);
    done->start = done->end = NULL;
    done->entered = 0;
    gev_unlink(&done->link);
    gev_list_insert(&timer->spares, &done->link);
}

/* Locked. Frees the queue with its last phase. */
static void retire_first(gev_timer *timer, queue *ended) {
    retire(timer, first_of(ended));
    if (!gev_list_empty(&ended->phases)) return;
    gev_unlink(&ended->link);
    free(ended);
}

/* Locked, and unlocked meanwhile. A phase stays listed while the driver is asked about it, so that
 * a reader on another thread cannot miss it. */
static void collect_stream(gev_timer *timer, const gev_stream *stream) {
    uint64_t last = timer->ended; /* Other threads may go on adding for ever. */
    for (queue *ended; (ended = find_queue(timer, stream)) && first_of(ended)->serial <= last;) {
        phase asked = *first_of(ended);
        gev_retain(asked.start);
        gev_retain(asked.end);
        gev_unlock();
        double elapsed_ms = 0;
        int status = gev_mark_query(asked.end);
        if (!status) status = gev_mark_elapsed(asked.start, asked.end, &elapsed_ms);
        gev_release(asked.start);
        gev_release(asked.end);
        gev_lock();
        if (status == GEV_PENDING) return;
        ended = find_queue(timer, stream);
        if (!ended || first_of(ended)->serial != asked.serial) continue;
        if (status)
            timer->tallies[asked.key]->summary.failed++;
        else
            gev_tally_add(timer->tallies[asked.key], elapsed_ms);
        retire_first(timer, ended);
    }
}

/* Locked, and unlocked meanwhile. Collects from the stream that has waited longest for its turn. */
static void collect_next(gev_timer *timer, const gev_stream *except) {
    gev_link *link = gev_list_pop(&timer->queues);
    if (!link) return;
    gev_list_append(&timer->queues, link);
    const gev_stream *stream = GEV_OWNER(link, queue, link)->stream;
    if (stream != except) collect_stream(timer, stream);
}

/* Locked, and unlocked meanwhile. Other threads may reorder the queues then, so it works from a
 * list of its own, or without memory for that in turns. */
static void collect_all(gev_timer *timer) {
    size_t count = 0, listed = 0;
    GEV_EACH(at, &timer->queues) count++;
    const gev_stream **streams = count ? malloc(count * sizeof *streams) : NULL;
    if (!streams) {
        while (count--) collect_next(timer, NULL);
        return;
    }
    GEV_EACH(at, &timer->queues) streams[listed++] = GEV_OWNER(at, queue, link)->stream;
    for (size_t i = 0; i < listed; i++) collect_stream(timer, streams[i]);
    free(streams);
}

/* Locked, and unlocked meanwhile. NULL if too many are unfinished. */
static phase *take_phase(gev_timer *timer) {
    if (gev_list_empty(&timer->spares) && timer->used == GEV_TIMER_LIMIT) collect_all(timer);
    gev_link *spare = gev_list_pop(&timer->spares);
    if (spare) return GEV_OWNER(spare, phase, link);
    return timer->used < GEV_TIMER_LIMIT ? &timer->phases[timer->used++] : NULL;
}

int gev_timer_begin(gev_timer *timer, int key, gev_stream *stream) {
    int capturing = timer ? gev_stream_capturing(stream) : gev_fail_null();
    if (capturing < 0) return capturing;
    gev_lock();
    int status = check_key(timer, key);
    phase *begun = status || capturing ? NULL : take_phase(timer);
    if (!status && !begun) {
        gev_phase_summary *summary = &timer->tallies[key]->summary;
        ++*(capturing ? &summary->captured : &summary->dropped);
    }
    gev_unlock();
    if (!begun) return status;

    /* In a task of this very stream, both marks would be queued behind the task, with nothing
     * between them. There the thread's time is the stream's. */
    bool in_task = gev_running_lane && stream->lane == gev_running_lane;
    gev_mark *start = in_task ? NULL : gev_stream_record(stream, GEV_TIMING);
    status = start || in_task ? (int)(begun - timer->phases) + 1 : gev_error_status();
    gev_lock();
    begun->key = key;
    if (in_task)
        begun->entered = gev_now();
    else if (!(begun->start = start))
        retire(timer, begun);
    gev_unlock();
    return status;
}

/* Locked. */
static phase *phase_of(gev_timer *timer, int ticket) {
    return ticket > 0 && ticket <= timer->used ? &timer->phases[ticket - 1] : NULL;
}

/* Ends the phase if it is on the host's clock, and says whether it was. */
static bool end_on_host(gev_timer *timer, int ticket) {
    gev_lock();
    phase *done = phase_of(timer, ticket);
    bool on_host = done && done->entered;
    if (on_host) {
        double elapsed_ms = (double)(gev_now() - done->entered) / GEV_MILLISECOND;
        gev_tally_add(timer->tallies[done->key], elapsed_ms);
        retire(timer, done);
    }
    gev_unlock();
    return on_host;
}

/* Locked. */
static int enqueue(gev_timer *timer, phase *done, const gev_stream *stream) {
    queue *ended = find_queue(timer, stream);
    if (!ended) {
        if (!(ended = gev_alloc(sizeof *ended))) return GEV_E_MEMORY;
        ended->stream = stream;
        gev_list_init(&ended->phases);
        gev_list_append(&timer->queues, &ended->link);
    }
    done->serial = ++timer->ended;
    gev_list_append(&ended->phases, &done->link);
    return GEV_OK;
}

int gev_timer_end(gev_timer *timer, int ticket, gev_stream *stream) {
    if (!timer) return gev_fail_null();
    if (!ticket || end_on_host(timer, ticket)) return GEV_OK;
    int status = gev_stream_capturing(stream);
    gev_mark *end = status ? NULL : gev_stream_record(stream, GEV_TIMING);
    if (!status && !end) status = gev_error_status();

    gev_lock();
    phase *done = phase_of(timer, ticket);
    if (!done || !done->start || done->end) {
        gev_release_locked(end);
        gev_unlock();
        return gev_fail(GEV_E_VALUE, "the timer has no open phase %d", ticket);
    }
    if ((done->end = end)) status = enqueue(timer, done, stream);
    if (status) {
        gev_phase_summary *summary = &timer->tallies[done->key]->summary;
        ++*(status == GEV_CAPTURED ? &summary->captured : &summary->failed);
        retire(timer, done);
    } else {
        collect_stream(timer, stream);
        collect_next(timer, stream);
    }
    gev_unlock();
    return (int)gev_min(status, GEV_OK);
}

uint64_t gev_timer_collect(gev_timer *timer) {
    if (!timer) return 0;
    gev_lock();
    uint64_t ended = timer->ended;
    collect_all(timer);
    gev_unlock();
    return ended;
}

gev_mark *gev_timer_unfinished(gev_timer *timer, uint64_t ended) {
    if (!timer) return NULL;
    gev_mark *end = NULL;
    gev_lock();
    GEV_EACH(at, &timer->queues) {
        phase *first = first_of(GEV_OWNER(at, queue, link));
        if (first->serial <= ended) end = first->end;
    }
    gev_retain(end);
    gev_unlock();
    return end;
}

int gev_timer_read(gev_timer *timer, int key, int take, gev_phase_summary *summary) {
    if (!timer) return gev_fail_null();
    gev_lock();
    int status = check_key(timer, key);
    if (!status) gev_tally_read(timer->tallies[key], summary);
    if (!status && take) gev_tally_clear(timer->tallies[key]);
    gev_unlock();
    return status;
}

void gev_timer_reset(gev_timer *timer) {
    if (!timer) return;
    gev_lock();
    while (!gev_list_empty(&timer->queues))
        retire_first(timer, GEV_OWNER(timer->queues.next, queue, link));
    for (int key = 0; key < timer->key_count; key++) gev_tally_clear(timer->tallies[key]);
    gev_unlock();
}
