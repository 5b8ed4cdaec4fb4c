/* Recordings: a barrier, or a profiling tag where a time is wanted. */
#include "xpu.hpp"

namespace xpu {
namespace {

uint64_t time_of(void *event) {
    try {
        return static_cast<Event *>(event)
            ->sycl.get_profiling_info<sycl::info::event_profiling::command_end>();
    } catch (const sycl::exception &error) {
        if (static_cast<Event *>(event)->queue) throw;
        throw Error(GEV_E_TIMING,
                    std::string("the other library's event has no time: create it with "
                                "enable_timing=True, or its queue with enable_profiling (") +
                        error.what() + ")");
    }
}

} // namespace

int record(void *stream, gev_mark *, uint32_t flags, void **event) {
    const std::shared_ptr<Queue> &queue = static_cast<Stream *>(stream)->queue;
    const bool captured = queue->capturing();
    const bool timed = flags & GEV_TIMING && !captured;
    if (timed && !queue->can_time)
        throw Error(GEV_E_TIMING,
                    "an event with enable_timing=True cannot be recorded on this SYCL "
                    "queue, because its device has no profiling tags: create the "
                    "queue with the enable_profiling property");
    sycl::event made = timed ? sycl::ext::oneapi::experimental::submit_profiling_tag(queue->sycl)
                             : queue->sycl.ext_oneapi_submit_barrier();
    *event = new Event(std::move(made), queue, ++queue->recordings);
    return captured ? GEV_CAPTURED : GEV_OK;
}

int query(void *native) {
    Event &event = *static_cast<Event *>(native);
    if (event.sycl.get_info<sycl::info::event::command_execution_status>() !=
        sycl::info::event_command_status::complete) {
        if (event.queue && !event.flushed.exchange(true) && !event.queue->capturing())
            event.queue->flush();
        return GEV_PENDING;
    }
    if (event.queue) {
        collect_errors(*event.queue);
        event.queue->errors->throw_for(event.recording);
    }
    return GEV_OK;
}

/* Reading a time waits for the event, but the core asks only about complete ones. */
int elapsed(void *start, void *end, double *elapsed_ms) {
    *elapsed_ms = double(int64_t(time_of(end) - time_of(start))) / 1e6;
    return GEV_OK;
}

int wait(void *stream, void *native) {
    Queue &queue = queue_of(stream);
    const Event &event = *static_cast<Event *>(native);
    /* SYCL bridges two contexts with a host task, which blocks the one thread that those have. */
    if (event.queue && event.queue->context != queue.context) return GEV_DECLINED;
    queue.sycl.ext_oneapi_submit_barrier({event.sycl});
    return GEV_OK;
}

int event_address(gev_event *event, uintptr_t *address) {
    gev_mark *mark = core->event_mark(event);
    if (!mark) return core->error_status();
    void *native = nullptr;
    int status = core->mark_native(&table, mark, &native);
    *address = native ? reinterpret_cast<uintptr_t>(&static_cast<Event *>(native)->sycl) : 0;
    core->release(mark);
    return status;
}

int event_adopt(gev_event *event, uintptr_t address, int device) {
    device_at(device);
    auto adopted = std::make_unique<Event>(event_at(address));
    gev_mark *mark = core->mark_new(&table, device, core->event_flags(event), adopted.get());
    if (!mark) return core->error_status();
    adopted.release();
    int status = core->event_assign(event, mark);
    core->release(mark);
    return status;
}

} // namespace xpu
