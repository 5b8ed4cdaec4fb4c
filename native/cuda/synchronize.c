/* A recording of all the work on a device, other libraries' included. */
#include "backend.h"

#include <signal.h>

/* Before CUDA 12.5 the only way to ask is cuCtxSynchronize, which cannot time out. So a thread
 * makes that call, and the recording is complete when it returns. */
struct cuda_drain {
    _Atomic int references;
    cu_context context;
    _Atomic bool done; /* Then `result` is fixed. */
    cu_result result;
};

void gev_cuda_drain_release(struct cuda_drain *drain) {
    if (!--drain->references) free(drain);
}

int gev_cuda_drain_query(struct cuda_drain *drain) {
    return drain->done ? gev_cuda_status(drain->result, "cuCtxSynchronize") : GEV_PENDING;
}

static void *run(void *argument) {
    struct cuda_drain *drain = argument;
    unsigned mode = GEV_CU_STREAM_CAPTURE_MODE_RELAXED;
    drain->result = gev_cu.CtxSetCurrent(drain->context);
    if (!drain->result) drain->result = gev_cu.ThreadExchangeStreamCaptureMode(&mode);
    if (!drain->result) drain->result = gev_cu.CtxSynchronize();
    drain->done = true;
    gev_cuda_drain_release(drain);
    return NULL;
}

static int start_thread(struct cuda_drain *drain) {
    sigset_t all, before; /* Signals must reach a thread that can act on them. */
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, run, drain);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return gev_cuda_core->fail(GEV_E_SYSTEM, "cannot start a thread: %s", strerror(error));
    pthread_detach(thread);
    return GEV_OK;
}

static int record_with_thread(cuda_device *device, void **out) {
    cuda_recording *recording = gev_cuda_alloc(sizeof *recording);
    struct cuda_drain *drain = recording ? gev_cuda_alloc(sizeof *drain) : NULL;
    int status = GEV_E_MEMORY;
    if (drain) {
        drain->references = 2;
        drain->context = device->context;
        status = start_thread(drain);
    }
    if (status) {
        free(drain);
        free(recording);
        return status;
    }
    recording->device = device;
    recording->drain = drain;
    *out = recording;
    return GEV_OK;
}

static int record_with_event(cuda_device *device, void **out) {
    cuda_recording *recording = NULL;
    cuda_scope scope;
    int status = gev_cuda_enter_relaxed(&scope, device->context);
    if (!status && !(recording = gev_cuda_recording_take(device, 0)))
        status = gev_cuda_core->error_status();
    if (!status) status = GEV_CU(CtxRecordEvent, device->context, recording->event);
    if (!status)
        *out = recording;
    else if (recording)
        gev_cuda_release(recording);
    return gev_cuda_leave(&scope, status);
}

int gev_cuda_device_record(int index, gev_mark *mark, void **out) {
    (void)mark;
    cuda_device *device = gev_cuda_device(index);
    if (!device) return gev_cuda_core->error_status();
    return gev_cu.CtxRecordEvent ? record_with_event(device, out) : record_with_thread(device, out);
}
