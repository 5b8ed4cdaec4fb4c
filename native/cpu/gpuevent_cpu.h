/* What only the cpu backend has: work to run. */
#ifndef GPUEVENT_CPU_H
#define GPUEVENT_CPU_H

#include "gpuevent.h"

GEV_EXPORT gev_driver *gev_cpu_driver(void);

/* Queues `function(argument)`, which runs without the GIL. */
GEV_EXPORT int gev_cpu_submit_native(gev_stream *stream, uintptr_t function, uintptr_t argument);
/* Queues a task of the host's. `token` is not 0. Returns its ticket, or an error. */
GEV_EXPORT int64_t gev_cpu_submit(gev_stream *stream, uint64_t token);
/* How many calls, sleeps and waits the stream has ever been given, or an error. */
GEV_EXPORT int64_t gev_cpu_queued(gev_stream *stream);

/* On a stream's thread: ends the current task, runs the stream up to the next one, and returns
 * its token. 0 means that the stream has gone. */
GEV_EXPORT uint64_t gev_cpu_next(void);
/* On a stream's thread: the current task has failed. */
GEV_EXPORT gev_failure *gev_cpu_fail(const char *message);
/* The `handle` of the stream whose thread this is, or 0. */
GEV_EXPORT uintptr_t gev_cpu_running(void);

#endif
