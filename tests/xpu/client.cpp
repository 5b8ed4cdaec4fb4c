/* Another library on the same SYCL runtime, for what dpctl cannot do. */
#include "gpuevent.h"
#include "window.hpp"

#include <dlfcn.h>
#include <stdexcept>
#include <sycl/backend/opencl.hpp>
#include <sycl/sycl.hpp>

#define OPENCL(name)                                                                               \
    reinterpret_cast<decltype(name) *>(dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), #name))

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

/* Its handler means to end the process. */
GEV_EXPORT sycl::queue *terminating_queue(sycl::queue *like) {
    auto handler = [](sycl::exception_list) { std::terminate(); };
    return new sycl::queue(like->get_context(), like->get_device(), handler,
                           sycl::property::queue::in_order());
}

/* An event that has ended as a driver ends one after a fault. It is never destroyed. */
GEV_EXPORT sycl::event *aborted_event(sycl::queue *like) {
    const sycl::context context = like->get_context();
    cl_event event =
        OPENCL(clCreateUserEvent)(sycl::get_native<sycl::backend::opencl>(context), nullptr);
    OPENCL(clSetUserEventStatus)(event, CL_OUT_OF_RESOURCES);
    return new sycl::event(sycl::make_event<sycl::backend::opencl>({event}, context));
}

/* All in seconds. */
GEV_EXPORT int is_possible(const double *times) {
    auto at = [times](int i) { return int64_t(times[i] * 1e9); };
    return xpu::is_possible(at(0), {at(1), at(2)}, {at(3), at(4)});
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
