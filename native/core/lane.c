/* The order of things on one stream. */
#include "core.h"

static _Atomic uint64_t tickets;
static gev_link lanes = GEV_LIST(lanes);

uint64_t gev_ticket(void) { return atomic_fetch_add(&tickets, 1) + 1; }

gev_link *gev_lanes(void) { return &lanes; }

gev_lane *gev_lane_new(gev_driver *driver) {
    gev_lane *lane = gev_alloc(sizeof *lane);
    if (!lane) return NULL;
    lane->driver = driver;
    lane->pins = 1;
    gev_list_init(&lane->pending);
    gev_list_init(&lane->waits);
    gev_list_init(&lane->failures);
    gev_list_append(&lanes, &lane->all);
    return lane;
}

void gev_lane_unpin(gev_lane *lane) {
    if (--lane->pins) return;
    gev_lane_report(lane);
    gev_lane_clear(lane);
    gev_unlink(&lane->all);
    gev_unlink(&lane->watched);
    free(lane);
}

/* In the child nothing that was pending can complete, and nobody who waited is there. What they
 * owned is left alone: it may be half built, and the parent's drivers must not be called. */
void gev_lanes_forked(void) {
    GEV_EACH(at, &lanes) {
        gev_lane *lane = GEV_OWNER(at, gev_lane, all);
        gev_unlink(&lane->watched);
        gev_list_abandon(&lane->waits);
        gev_lane_clear(lane);
        lane->watchers = lane->held_back = 0;
        lane->retrying = false;
        for (gev_link *link; (link = gev_list_pop(&lane->pending));) {
            gev_mark *mark = GEV_OWNER(link, gev_mark, link);
            gev_list_abandon(&mark->waiters);
            mark->lane = NULL;
            mark->failure = gev_failure_or_fallback(gev_failure_new(
                "the work was pending at fork, so it runs in the parent process alone", 0));
            mark->state = GEV_FAILED;
        }
    }
}
