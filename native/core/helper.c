/* What several backends need and no driver offers. */
#include "core.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

/* The kernel refuses to write what it cannot read, where a load would get us a signal. */
int gev_peek(uintptr_t address, uintptr_t *word) {
    int ends[2];
    *word = 0;
    if (pipe(ends)) return gev_fail(GEV_E_SYSTEM, "cannot make a pipe: %s", strerror(errno));
    bool readable = address % sizeof *word == 0 &&
                    write(ends[1], (const void *)address, sizeof *word) == sizeof *word &&
                    read(ends[0], word, sizeof *word) == sizeof *word;
    close(ends[0]);
    close(ends[1]);
    return readable ? GEV_OK : GEV_DECLINED;
}

typedef struct {
    gev_mark *mark;
    int (*wait)(void *context);
    void *context;
} blocking_call;

static void *run(void *argument) {
    blocking_call call = *(blocking_call *)argument;
    free(argument);
    gev_thread_begin("gpuevent-wait");
    int status = call.wait(call.context);
    gev_mark_complete(call.mark, gev_now(), 0, status ? gev_error_message() : NULL);
    gev_release(call.mark);
    return NULL;
}

int gev_complete_after(gev_mark *mark, int (*wait)(void *), void *context) {
    blocking_call *call = gev_alloc(sizeof *call);
    if (!call) return GEV_E_MEMORY;
    *call = (blocking_call){mark, wait, context};
    gev_retain(mark);
    int status = gev_thread_start(run, call);
    if (status) {
        gev_release(mark);
        free(call);
    }
    return status;
}
