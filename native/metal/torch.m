/* PyTorch's queue. It gathers operators in an open command buffer, so a marker of our own on its
 * queue would run before them. Its public get_command_buffer and commit leave an encoder open, on
 * which encoding a signal aborts: hence the functions of its MPSStream. */
#include "internal.h"
#include "torch_calls.h"

#include <dispatch/dispatch.h>
#include <dlfcn.h>

/* Fixed once `attached_queue` is set. */
static gev_torch torch;
static metal_route attached_route;
static _Atomic(void *) attached_queue;

static const char *const SYNCHRONIZE = "_ZN5torch3mps11synchronizeEv";

/* Returns the first symbol that is missing, or NULL. */
static const char *resolve(void *library) {
    const struct {
        const char *name;
        void *slot;
    } symbols[] = {
        {"_ZN5torch3mps18get_dispatch_queueEv", &torch.dispatch_queue},
        {"_ZN2at3mps19getDefaultMPSStreamEv", &torch.default_stream},
        {"_ZN2at3mps19getCurrentMPSStreamEv", &torch.current_stream},
        {"_ZN2at3mps9MPSStream19endKernelCoalescingEv", &torch.end_encoding},
        {"_ZN2at3mps9MPSStream13commandBufferEv", &torch.command_buffer},
        {"_ZN2at3mps9MPSStream11synchronizeENS0_8SyncTypeE", &torch.synchronize_stream},
    };
    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++)
        if (!(*(void **)symbols[i].slot = dlsym(library, symbols[i].name))) return symbols[i].name;
    return NULL;
}

static int fail_with(const char *words) {
    return gev_metal_fail(GEV_E_DEVICE, "PyTorch's MPS stream raised: %s", words);
}

typedef struct {
    metal_torch_visit visit;
    void *stream;
    bool done;
    char error[GEV_TORCH_ERROR_SIZE];
} errand;

/* The buffer is never kept: it wraps another one, which changes at the commit. */
static void on_dispatch_queue(void *context) {
    errand *run = context;
    metal_torch_visit visit = run->visit;
    @autoreleasepool {
        void *buffer;
        if (!gev_torch_open_buffer(&torch, run->stream, &buffer, run->error)) return;
        if (visit.before_commit) visit.before_commit(buffer, visit.context);
        if (!gev_torch_commit(&torch, run->stream, run->error)) return;
        if (visit.after_commit) visit.after_commit(visit.context);
        run->done = true;
    }
}

int gev_metal_torch_commit(metal_torch_visit visit) {
    errand run = {.visit = visit};
    void *queue;
    if (!gev_torch_stream(&torch, &run.stream, &queue, run.error)) return fail_with(run.error);
    if (!run.stream)
        return gev_metal_fail(GEV_E_STATE,
                              "PyTorch's current MPS stream is not its default one, which is the "
                              "only one that gpuevent can follow: switch back to it first");
    dispatch_sync_f(queue, &run, on_dispatch_queue);
    return run.done ? GEV_OK : fail_with(run.error);
}

int gev_metal_torch_synchronize(void) {
    char error[GEV_TORCH_ERROR_SIZE];
    return gev_torch_synchronize(&torch, error) ? GEV_OK : fail_with(error);
}

metal_route gev_metal_route_of(id<MTLCommandQueue> queue) {
    return queue == attached_queue ? attached_route : METAL_DIRECT;
}

static void read_queue(id<MTLCommandBuffer> buffer, void *queue) {
    *(id<MTLCommandQueue> *)queue = [[buffer commandQueue] retain];
}

static int attach(void *library, id<MTLCommandQueue> *queue) {
    const char *missing = resolve(library);
    if (!missing) {
        attached_route = METAL_TORCH;
        return gev_metal_torch_commit(
            (metal_torch_visit){.before_commit = read_queue, .context = queue});
    }
    if (!(*(void **)&torch.synchronize_device = dlsym(library, SYNCHRONIZE)))
        return gev_metal_fail(GEV_E_UNAVAILABLE, "its library exports neither %s nor %s", missing,
                              SYNCHRONIZE);
    metal_device *device = gev_metal_device(0);
    if (!device) return gev_metal_core->error_status();
    if (!(*queue = [device->metal newCommandQueue])) return gev_metal_fail_to_make("command queue");
    attached_route = METAL_TORCH_SYNCHRONOUS;
    return gev_metal_fail(GEV_DECLINED, "its library does not export %s", missing);
}

int gev_metal_attach_torch(const char *path, uintptr_t *address) {
    /* Never a second copy: that would have a queue of its own, with none of the user's work. */
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library) return gev_metal_fail(GEV_E_UNAVAILABLE, "%s is not loaded", path);
    @autoreleasepool {
        id<MTLCommandQueue> queue = nil;
        int status = attach(library, &queue);
        if (status < 0) {
            [queue release];
            return status;
        }
        attached_queue = queue;
        *address = (uintptr_t)queue;
        return status;
    }
}
