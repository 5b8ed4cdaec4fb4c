/* Asynchronous errors: getting them from the runtime, and deciding which recordings they fail. */
#include "xpu.hpp"

#include <csetjmp>

namespace xpu {
namespace {

/* For a queue with no handler, such as dpctl's, the runtime prints the error and calls
 * std::terminate. It does that for all queues when asked about any, so our asking would end a
 * process that had otherwise gone on. A terminate handler cannot return or throw, so ours jumps,
 * and only out of our own call. The frames that it skips hold memory, but no lock. */
thread_local std::jmp_buf *way_out;
std::terminate_handler earlier_handler;

[[noreturn]] void on_terminate() {
    if (way_out && !std::current_exception()) std::longjmp(*way_out, 1);
    if (earlier_handler) earlier_handler();
    std::abort();
}

void hand_over(Queue &queue) {
    try {
        queue.sycl.throw_asynchronous();
    } catch (...) { /* Another library's handler has thrown it on, as PyTorch's does. */
        queue.errors->add(describe(std::current_exception()));
    }
}

} // namespace

/* One thread at a time, or a second would find nothing and report success while the first is still
 * on its way to our handler. */
void collect_errors(Queue &queue) {
    static auto *const collecting = [] {
        earlier_handler = std::set_terminate(on_terminate);
        return new std::recursive_mutex;
    }();
    std::lock_guard lock(*collecting);
    std::jmp_buf here, *const outer = way_out;
    way_out = &here;
    if (!setjmp(here))
        hand_over(queue);
    else
        queue.errors->add("work failed on another library's queue that has no handler for errors; "
                          "the runtime has printed its words to stderr");
    way_out = outer;
}

void Errors::add(const std::string &text) {
    std::lock_guard lock(mutex);
    if (!fresh)
        message = "asynchronous SYCL error: " + text; /* Later ones tend to follow from it. */
    fresh = true;
}

void Errors::throw_for(uint64_t recording) {
    if (!fresh && recording > failed_through) return;
    std::lock_guard lock(mutex);
    /* A recording that an older error has failed already would not pass the new one on. */
    if (fresh && recording > failed_through) {
        failed_through = recording;
        fresh = false;
    }
    if (recording <= failed_through) throw Error(GEV_E_DEVICE, message);
}

} // namespace xpu
