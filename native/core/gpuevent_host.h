/* What only the Python package calls. This header does not ship, and may change in any release. */
#ifndef GPUEVENT_HOST_H
#define GPUEVENT_HOST_H

#include "gpuevent.h"

typedef struct gev_subscription gev_subscription;
typedef struct gev_mailbox gev_mailbox;

/* A device-wide wait leaves the work of such streams to the backend's device_record. */
enum gev_stream_trait {
    GEV_TRAIT_PER_THREAD = 1, /* The handle means another stream in each thread: refuse the rest. */
    GEV_TRAIT_BARRIER = 2,    /* Whatever is queued on it orders other streams as well. */
};
/* `number` is what traces and messages call the stream. */
gev_stream *gev_stream_open_with(gev_driver *driver, int device, int kind, int priority,
                                 uintptr_t handle, int traits, uint64_t number);
/* Never 0, and unlike the system's identifiers never used again. */
uint64_t gev_thread_number(void);

/* gev_event_elapsed with no pointer, which is dear to make in Python. NaN unless that is OK. */
double gev_event_elapsed_or_nan(gev_event *start, gev_event *end);

/* As gev_mark_reachable, for the place of a task on its stream. */
int gev_stream_reachable(gev_stream *stream, uint64_t ticket);

/* gev_stream_hold in two steps, each done once. Ctrl-C can drop a handle on its way to its owner,
 * and that must not be the handle of a closed gate. */
gev_hold *gev_hold_new(void);
int gev_hold_close(gev_hold *hold, gev_stream *stream, int64_t timeout);

/* Events that cross processes through a shared cell, which is a file in `directory`.
 * `name` is 32 hex digits; with `create` the cell must not exist yet. `device` may be -1. */
int gev_event_share(gev_event *event, const char *directory, const char *name, int create,
                    int device);
/* Keeps the cell until one more gev_event_share has opened it, or this process ends. */
int gev_event_export(gev_event *event);

/* Notices: how completion reaches the language above. */

enum gev_notice_kind {
    GEV_NOTICE_COMPLETE = 1, /* The mark subscribed to with `token` is complete. */
    GEV_NOTICE_UNSEEN = 2,   /* A stream went with a failure that nobody saw. */
    GEV_NOTICE_FORGET = 3    /* Nothing refers to the failure with `token` any more. */
};

typedef struct gev_notice {
    int kind;
    uint64_t token;
    char message[1024];
} gev_notice;

/* For an event loop: when the file can be read, take tokens until fewer than `most` come. */
gev_mailbox *gev_mailbox_new(void);
int gev_mailbox_file(gev_mailbox *mailbox);
size_t gev_mailbox_take(gev_mailbox *mailbox, uint64_t *tokens, size_t most);

/* Sends `token` to `mailbox`, or with NULL to the notifier. Releasing the subscription cancels it.
 */
gev_subscription *gev_mark_subscribe(gev_mark *mark, uint64_t token, gev_mailbox *mailbox);
/* For the notifier thread: waits for a notice. PENDING means that the thread has been idle for a
 * while and must end. */
int gev_notice_take(gev_notice *notice);

/* The process. */

typedef struct gev_host {
    void (*will_block)(void);   /* The calling thread is about to wait or to enter a driver. */
    void (*run_notifier)(void); /* On a new thread: loop over gev_notice_take. */
    void (*run_tasks)(void);    /* On a cpu stream's thread: loop over gev_cpu_next. */
} gev_host;

/* Once, before anything else. Starts no thread. */
int gev_init(const gev_host *host);
/* Before a fork, and after it in the parent. In between, no thread of ours is entering the host. */
void gev_fork_begin(void);
void gev_fork_end(void);
/* Opens every hold and refuses new cpu work from outside the streams. */
void gev_exit_begin(void);
/* Accepts work again, for the exit handlers that are still to run. */
void gev_exit_pause(void);
/* Waits for cpu work, interprocess recordings and notices: OK or PENDING. */
int gev_drain(int64_t timeout);
/* Sends a notice for each failure that nobody has seen. */
void gev_report_unseen(void);
int gev_notifier_busy(void);
/* Stops using the shared cells' files, and removes those that nobody else uses. */
void gev_leave_cells(void);
/* After this no thread of ours enters the host, and cpu work still queued fails. */
void gev_exit_finish(void);
/* Last of all, before exit() runs the drivers' destructors: no thread of ours enters one again. */
void gev_exit_halt(void);

enum gev_kind {
    GEV_KIND_STREAM = 0,
    GEV_KIND_MARK = 1,
    GEV_KIND_EVENT = 2,
    GEV_KIND_HOLD = 3,
    GEV_KIND_FAILURE = 4,
    GEV_KIND_SUBSCRIPTION = 5,
    GEV_KIND_TIMER = 6,
    GEV_KIND_COUNT = 7
};

int64_t gev_live(int kind); /* How many handles of this kind exist. */
/* Gives back the driver objects of dropped marks and empties the pools, now. */
void gev_trim(void);

#endif
