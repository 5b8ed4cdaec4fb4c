/* Gates: a barrier on a native event that the host sets. This file has OpenCL's. */
#include "xpu.hpp"

#include <dlfcn.h>
#include <sycl/backend/opencl.hpp>

namespace xpu {
namespace {

/* Not linked, since a machine with only Level Zero need not have the library. */
struct OpenCl {
    template <typename Function> static Function *find(const char *name) {
        return reinterpret_cast<Function *>(loaded_function("libOpenCL.so.1", name));
    }
#define GEV_FUNCTION(name) decltype(::name) *const name = find<decltype(::name)>(#name)
    GEV_FUNCTION(clCreateUserEvent);
    GEV_FUNCTION(clSetUserEventStatus);
    GEV_FUNCTION(clReleaseEvent);
    GEV_FUNCTION(clReleaseContext);
#undef GEV_FUNCTION
};

const OpenCl &opencl() {
    static const OpenCl functions;
    return functions;
}

struct OpenClGate : Gate {
    explicit OpenClGate(const sycl::context &context) {
        const OpenCl &cl = opencl();
        cl_context native = sycl::get_native<sycl::backend::opencl>(context); /* Retained. */
        cl_int status;
        event = cl.clCreateUserEvent(native, &status);
        cl.clReleaseContext(native);
        if (status)
            throw Error(GEV_E_DEVICE, "clCreateUserEvent failed with " + std::to_string(status));
    }

    void open() noexcept override {
        opencl().clSetUserEventStatus(event, CL_COMPLETE);
        opencl().clReleaseEvent(event);
        delete this;
    }

    cl_event event;
};

Gate *close_opencl_gate(Queue &queue) {
    auto *gate = new OpenClGate(queue.context);
    try {
        queue.sycl.ext_oneapi_submit_barrier(
            {sycl::make_event<sycl::backend::opencl>({gate->event}, queue.context)});
    } catch (...) {
        gate->open();
        throw;
    }
    return gate;
}

} // namespace

void *loaded_function(const char *library, const char *name) {
    void *handle = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
    if (void *function = handle ? dlsym(handle, name) : nullptr) return function;
    throw Error(GEV_E_UNAVAILABLE, std::string("an xpu stream cannot be held without ") + name +
                                       " of " + library +
                                       ", which the SYCL runtime has not loaded");
}

int gate_close(void *stream, void **gate) {
    Queue &queue = queue_of(stream);
    const bool on_opencl = queue.sycl.get_backend() == sycl::backend::opencl;
    *gate = on_opencl ? close_opencl_gate(queue) : close_level_zero_gate(queue);
    return GEV_OK;
}

} // namespace xpu
