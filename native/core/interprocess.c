/* Events that cross processes: recordings made here are copied into the shared cell as they
 * complete, and those made elsewhere become marks of a backend that reads the cell. */
#include "cell.h"

#define LIVENESS_PERIOD (50 * GEV_MILLISECOND)

typedef struct {
    gev_cell *cell;
    uint32_t flags;
    /* Guarded by the lock: the last recording made through this event, in both its forms. */
    uint64_t word, ticket, epoch;
} shared_event;

typedef struct {
    gev_link link;
    gev_waiter waiter;
    gev_cell *cell;
    uint64_t word;
} recording;

static gev_driver driver;

static size_t index_of(uint64_t word) { return word % GEV_CELL_TRACKS; }
static uint64_t number_of(uint64_t word) { return word / GEV_CELL_TRACKS; }

/* By the track's owner: everything up to `last` is complete, and has failed if `reason` is set. */
static void advance(gev_shared *shared, gev_track *track, uint64_t last, const char *reason) {
    uint64_t first = track->completed + 1;
    if (reason) {
        if (!track->failed_last || track->failed_last != first - 1) {
            if (!track->forgotten_first) track->forgotten_first = track->failed_first;
            track->forgotten_last = track->failed_last;
            track->failed_first = first;
        }
        snprintf(track->reason, sizeof track->reason, "%s", reason);
        track->failed_last = last;
    }
    track->completed = last;
    shared->changes++;
    if (shared->sleepers) gev_shared_wake(&shared->changes);
}

/* Whoever finds that a track's owner has died fails what it left pending. */
static void reap(gev_cell *cell, gev_track *track) {
    uint32_t owner = track->owner;
    if (!owner || gev_cell_has_member(cell, owner) ||
        !atomic_compare_exchange_strong(&track->owner, &owner, cell->member))
        return;
    if (track->completed < track->issued)
        advance(cell->shared, track, track->issued, "it died before the work was complete");
    track->owner = 0;
}

static int outcome(gev_cell *cell, uint64_t word) {
    gev_track *track = &cell->shared->tracks[index_of(word)];
    uint64_t number = number_of(word);
    if (track->completed < number) {
        int64_t now = gev_now();
        if (now - cell->tracks[index_of(word)].checked < LIVENESS_PERIOD) return GEV_PENDING;
        cell->tracks[index_of(word)].checked = now;
        reap(cell, track);
        if (track->completed < number) return GEV_PENDING;
    }
    if (number <= track->failed_last && number >= track->failed_first)
        return gev_fail(GEV_E_DEVICE, "in the process that recorded the event: %.*s",
                        (int)sizeof track->reason - 1, track->reason);
    if (number <= track->forgotten_last && number >= track->forgotten_first)
        return gev_fail(GEV_E_DEVICE, "in the process that recorded the event, this recording or "
                                      "those around it failed");
    return GEV_OK;
}

/* The backend of recordings made elsewhere. */

static int query(void *event) {
    recording *theirs = event;
    return outcome(theirs->cell, theirs->word);
}

static void block(void *event, int64_t duration) {
    recording *theirs = event;
    gev_shared *shared = theirs->cell->shared;
    shared->sleepers++;
    uint32_t changes = shared->changes;
    if (query(event) == GEV_PENDING)
        gev_shared_wait(&shared->changes, changes, gev_min(duration, LIVENESS_PERIOD));
    shared->sleepers--;
}

static void event_release(void *event) {
    recording *theirs = event;
    gev_lock();
    gev_cell_release(theirs->cell, &driver);
    gev_unlock();
    free(theirs);
}

static const gev_backend backend = {
    .size = sizeof backend, .name = "interprocess", .query = query, .event_release = event_release};

/* Recordings made here. */

/* Locked. Drivers may report out of order, so this publishes from the front. */
static void publish(gev_waiter *waiter) {
    recording *ours = GEV_OWNER(waiter, recording, waiter);
    gev_cell *cell = ours->cell;
    gev_track *track = &cell->shared->tracks[index_of(ours->word)];
    gev_link *recordings = &cell->tracks[index_of(ours->word)].recordings;
    while (!gev_list_empty(recordings)) {
        ours = GEV_OWNER(recordings->next, recording, link);
        gev_mark *mark = ours->waiter.mark;
        if (gev_linked(&ours->waiter.link)) return;
        const char *reason = mark->state == GEV_OK ? NULL : "its stream could not be watched";
        if (mark->state == GEV_FAILED) reason = gev_failure_message(mark->failure);
        advance(cell->shared, track, number_of(ours->word), reason);
        gev_list_pop(recordings);
        gev_release_locked(mark);
        gev_cell_release(cell, &driver);
        gev_pay();
        free(ours);
    }
    track->owner = 0;
}

/* Locked. */
static int find_track(gev_cell *cell, gev_lane *lane) {
    for (int i = 0; i < GEV_CELL_TRACKS; i++)
        if (cell->tracks[i].lane == lane && !gev_list_empty(&cell->tracks[i].recordings)) return i;
    for (int i = 0; i < 2 * GEV_CELL_TRACKS; i++) {
        gev_track *track = &cell->shared->tracks[i % GEV_CELL_TRACKS];
        uint32_t nobody = 0;
        if (i >= GEV_CELL_TRACKS) reap(cell, track);
        if (atomic_compare_exchange_strong(&track->owner, &nobody, cell->member))
            return i % GEV_CELL_TRACKS;
    }
    return gev_fail(GEV_E_STATE, "an interprocess event can be pending on at most %d streams",
                    GEV_CELL_TRACKS);
}

/* Locked. */
static int issue(shared_event *event, gev_lane *lane, gev_mark *mark) {
    gev_cell *cell = event->cell;
    recording *ours = gev_alloc(sizeof *ours);
    int index = ours ? find_track(cell, lane) : GEV_E_MEMORY;
    if (index < 0) {
        free(ours);
        return index;
    }
    uint64_t word = ++cell->shared->tracks[index].issued * GEV_CELL_TRACKS + (uint64_t)index;
    *ours = (recording){.cell = cell, .word = word};
    cell->references++;
    cell->tracks[index].lane = lane;
    gev_list_append(&cell->tracks[index].recordings, &ours->link);
    gev_retain(mark);
    gev_owe();
    int status = gev_watch(&ours->waiter, mark, publish);
    if (status) {
        publish(&ours->waiter);
        return status;
    }
    cell->shared->latest = event->word = word;
    event->ticket = mark->ticket;
    event->epoch = gev_epoch;
    return GEV_OK;
}

static void publish_complete(gev_cell *cell) {
    atomic_store_explicit(&cell->shared->latest, 0, memory_order_release);
}

static int record(void *state, gev_stream *stream, uint32_t flags, gev_mark **mark) {
    shared_event *event = state;
    int status = gev_cell_join(event->cell);
    if (status) return status;
    if (!(*mark = gev_stream_record(stream, flags))) return gev_error_status();
    if ((*mark)->state == GEV_OK) {
        publish_complete(event->cell);
        return GEV_OK;
    }
    gev_lock();
    status = issue(event, stream->lane, *mark);
    gev_unlock();
    if (status) gev_release(*mark);
    return status;
}

static int mark_of_theirs(gev_cell *cell, uint64_t word, uint32_t flags, gev_mark **mark) {
    recording *theirs = gev_alloc(sizeof *theirs);
    if (!theirs) return GEV_E_MEMORY;
    *theirs = (recording){.cell = cell, .word = word};
    gev_lock();
    cell->references++;
    gev_unlock();
    if ((*mark = gev_core_table.mark_new(&backend, 0, flags, theirs))) return GEV_OK;
    event_release(theirs);
    return gev_error_status();
}

static int latest(void *state, int keep, gev_mark **mark) {
    (void)keep;
    shared_event *event = state;
    int status = gev_cell_join(event->cell);
    if (status) return status;
    uint64_t word = event->cell->shared->latest;
    if (word && *mark) {
        /* Our own mark also knows the Python exception, and its stream. */
        gev_lock();
        bool own =
            event->word == word && event->ticket == (*mark)->ticket && event->epoch == gev_epoch;
        gev_unlock();
        if (own) return GEV_OK;
    }
    gev_release(*mark);
    *mark = NULL;
    if (!word || outcome(event->cell, word) == GEV_OK) return GEV_OK;
    return mark_of_theirs(event->cell, word, event->flags, mark);
}

static void destroy(void *state) {
    shared_event *event = state;
    gev_lock();
    gev_cell_release(event->cell, &driver);
    gev_unlock();
    free(event);
}

static const gev_proxy proxy = {.record = record, .latest = latest, .destroy = destroy};

bool gev_share_complete(const gev_proxy *which, void *state) {
    shared_event *event = state;
    if (which != &proxy || !event->cell->member) return false;
    publish_complete(event->cell);
    return true;
}

int gev_event_share(gev_event *event, const char *directory, const char *name, int create,
                    int device) {
    int status = gev_driver_usable(gev_event_driver(event));
    if (status) return status;
    gev_lock();
    if (!driver.origin) driver = (gev_driver){.on_host = true, .block = block};
    gev_driver_install(&driver, &backend);
    gev_unlock();

    shared_event *state = gev_alloc(sizeof *state);
    if (!state || !(state->cell = gev_cell_open(directory, name, create))) {
        free(state);
        return gev_error_status();
    }
    state->flags = gev_event_flags(event);
    status = gev_event_attach(event, &proxy, state, device);
    if (status) destroy(state);
    return status == GEV_DECLINED ? gev_fail(GEV_E_STATE, "the event is shared already") : status;
}

int gev_event_export(gev_event *event) {
    int status = gev_driver_usable(gev_event_driver(event));
    if (status) return status;
    shared_event *state = gev_event_state(event, &proxy);
    if (!state) return gev_fail(GEV_E_STATE, "the event has no shared cell");
    if ((status = gev_cell_join(state->cell))) return status;
    gev_lock();
    state->cell->exported = true;
    state->cell->shared->unclaimed++;
    gev_unlock();
    return GEV_OK;
}
