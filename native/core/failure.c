/* How a failure travels. A mark fails if a failure lies ahead of it on its lane and had not been
 * seen when the mark was recorded, so the outcome never depends on how far the stream has run. */
#include "core.h"

static void destroy(gev_job *job) {
    gev_failure *failure = GEV_OWNER(job, gev_failure, object.end);
    gev_object_gone(&failure->object);
    gev_lock();
    gev_release_locked(failure->parent);
    bool posted = failure->notice.token && gev_post(&failure->notice, GEV_NOTICE_FORGET) == GEV_OK;
    gev_unlock();
    if (!posted) free(failure); /* Otherwise the notifier does. */
}

gev_failure *gev_failure_new(const char *text, uint64_t token) {
    gev_failure *failure = gev_alloc(sizeof *failure + strlen(text) + 1);
    if (!failure) return NULL;
    gev_object_init(&failure->object, GEV_KIND_FAILURE, destroy);
    failure->root = failure;
    failure->notice.token = token;
    strcpy(failure->text, text);
    return failure;
}

static gev_failure fallback = {.object.references = 1, .root = &fallback, .told = true};

gev_failure *gev_failure_or_fallback(gev_failure *failure) {
    if (failure) return failure;
    gev_retain(&fallback);
    return &fallback;
}

const char *gev_failure_message(gev_failure *failure) {
    if (!failure || failure->root == &fallback)
        return "the work failed, and there was no memory to keep the reason";
    return failure->root->text;
}

uint64_t gev_failure_token(gev_failure *failure) {
    return failure ? failure->root->notice.token : 0;
}

static void drop(gev_failure *failure) {
    gev_unlink(&failure->link);
    failure->lane = NULL;
    failure->root->carriers--;
    gev_release_locked(failure);
}

static bool applies(const gev_failure *failure, uint64_t ticket) {
    return !failure->seen || failure->seen > ticket;
}

/* A seen failure is kept for the pending marks that were recorded before it was seen. */
static bool spent(const gev_failure *failure) {
    gev_link *pending = &failure->lane->pending;
    if (gev_list_empty(pending)) return failure->seen;
    return !applies(failure, GEV_OWNER(pending->next, gev_mark, link)->ticket);
}

void gev_lane_fail(gev_lane *lane, gev_failure *failure, uint64_t ticket) {
    if (failure == &fallback) return;
    gev_link *after = lane->failures.prev;
    while (after != &lane->failures && GEV_OWNER(after, gev_failure, link)->ticket > ticket)
        after = after->prev;
    gev_list_insert(after, &failure->link);
    gev_retain(failure);
    failure->lane = lane;
    failure->ticket = ticket;
    failure->root->carriers++;
}

void gev_lane_take_over(gev_lane *lane, gev_failure *blank, gev_failure *from, uint64_t ticket) {
    /* Streams that wait for each other in a loop would otherwise multiply one failure. */
    for (gev_link *at = lane->failures.next; at != &lane->failures;) {
        gev_failure *other = GEV_OWNER(at, gev_failure, link);
        at = at->next;
        if (other->root != from->root || other->seen) continue;
        if (other->ticket < ticket) return;
        drop(other); /* A later wait was decided first. */
    }
    gev_retain(from);
    blank->parent = from;
    blank->root = from->root;
    gev_lane_fail(lane, blank, ticket);
}

void gev_lane_prune(gev_lane *lane) {
    while (!gev_list_empty(&lane->failures)) {
        gev_failure *first = GEV_OWNER(lane->failures.next, gev_failure, link);
        if (!spent(first)) return;
        drop(first);
    }
}

gev_failure *gev_lane_failure(gev_lane *lane, uint64_t ticket) {
    for (gev_link *at = lane->failures.next; at != &lane->failures;) {
        gev_failure *failure = GEV_OWNER(at, gev_failure, link);
        at = at->next;
        if (failure->ticket > ticket) break;
        if (applies(failure, ticket)) return failure;
        if (spent(failure)) drop(failure);
    }
    return NULL;
}

/* Seeing a copy is seeing what it came from; the copies on other streams remain theirs. */
void gev_failure_see(gev_failure *failure) {
    gev_lock();
    for (; failure; failure = failure->parent) {
        failure->told = true;
        if (!failure->seen) failure->seen = gev_ticket();
        if (failure->lane && spent(failure)) drop(failure);
    }
    gev_unlock();
}

static void report(gev_failure *root) {
    if (root->told) return;
    root->told = true;
    if (gev_post(&root->notice, GEV_NOTICE_UNSEEN) == GEV_OK) gev_retain(root);
}

void gev_lane_report(gev_lane *lane) {
    GEV_EACH(at, &lane->failures) {
        gev_failure *root = GEV_OWNER(at, gev_failure, link)->root;
        if (root->carriers == 1) report(root); /* Else another stream may yet show it. */
    }
}

void gev_lane_clear(gev_lane *lane) {
    while (!gev_list_empty(&lane->failures))
        drop(GEV_OWNER(lane->failures.next, gev_failure, link));
}

void gev_report_unseen(void) {
    gev_lock();
    GEV_EACH(lane, gev_lanes()) {
        GEV_EACH(at, &GEV_OWNER(lane, gev_lane, all)->failures) {
            report(GEV_OWNER(at, gev_failure, link)->root);
        }
    }
    gev_notifier_hurry();
    gev_unlock();
}
