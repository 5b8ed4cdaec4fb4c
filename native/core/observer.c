/* Lets a profiler see what is queued on streams, without the core knowing about it. */
#include "core.h"

_Atomic(const gev_observer *) gev_the_observer;

gev_mark *gev_stream_record(gev_stream *stream, uint32_t flags) {
    const gev_observer *observer = gev_the_observer;
    return observer && stream ? observer->record(stream, flags) : gev_queue_record(stream, flags);
}

int gev_stream_wait(gev_stream *stream, gev_mark *mark) {
    const gev_observer *observer = gev_the_observer;
    return observer && stream && mark ? observer->wait(stream, mark) : gev_queue_wait(stream, mark);
}

int gev_stream_sleep(gev_stream *stream, int64_t duration) {
    const gev_observer *observer = gev_the_observer;
    if (observer && stream) return observer->sleep(stream, duration);
    return gev_queue_sleep(stream, duration);
}
