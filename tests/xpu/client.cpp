/* Another library on the same SYCL runtime, for what dpctl cannot do. */
#include "gpuevent.h"

#include <stdexcept>
#include <sycl/sycl.hpp>

namespace graphs = sycl::ext::oneapi::experimental;
using Graph = graphs::command_graph<graphs::graph_state::modifiable>;

extern "C" {

/* Returns once the task has thrown, and leaves the error with the runtime. */
GEV_EXPORT void fail(sycl::queue *queue, const char *message) {
    queue->submit([&](sycl::handler &group) {
        group.host_task([text = std::string(message)] { throw std::runtime_error(text); });
    });
    queue->wait();
}

GEV_EXPORT void run_host_task(sycl::queue *queue) {
    queue->submit([](sycl::handler &group) { group.host_task([] {}); }).wait();
}

/* Its handler throws each error on, as PyTorch's does. It is never destroyed. */
GEV_EXPORT sycl::queue *rethrowing_queue(sycl::queue *like) {
    auto handler = [](sycl::exception_list list) { std::rethrow_exception(*list.begin()); };
    return new sycl::queue(like->get_context(), like->get_device(), handler,
                           sycl::property::queue::in_order());
}

GEV_EXPORT int priority(sycl::queue *queue) {
    using namespace sycl::ext::oneapi::property::queue;
    return queue->has_property<priority_low>() - queue->has_property<priority_high>();
}

GEV_EXPORT int is_complete(sycl::event *event) {
    return event->get_info<sycl::info::event::command_execution_status>() ==
           sycl::info::event_command_status::complete;
}

GEV_EXPORT Graph *begin_capture(sycl::queue *queue) {
    auto *graph = new Graph(queue->get_context(), queue->get_device());
    graph->begin_recording(*queue);
    return graph;
}

GEV_EXPORT void end_capture(Graph *graph) {
    graph->end_recording();
    delete graph;
}
}
