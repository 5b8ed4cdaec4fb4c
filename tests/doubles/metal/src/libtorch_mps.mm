/* Stands in for the MPS stream of libtorch_cpu.dylib. The compiler mangles these names, and
 * tests/metal/test_torch_symbols.py finds each of them in PyTorch's macOS wheel. */
#include "objects.h"

#include <dispatch/dispatch.h>
#include <stdexcept>

/* Like MPSCommandBuffer: a wrapper whose inner buffer changes at each commit. */
@interface DoubleMPSBuffer : NSObject <MTLCommandBuffer> {
  @public
    id<MTLCommandBuffer> inner;
}
@end

#define FORWARD(type, name)                                                                        \
    -(type)name {                                                                                  \
        return [inner name];                                                                       \
    }

@implementation DoubleMPSBuffer
FORWARD(id<MTLCommandQueue>, commandQueue)
FORWARD(id<MTLDevice>, device)
FORWARD(id<MTLBlitCommandEncoder>, blitCommandEncoder)
FORWARD(void, enqueue)
FORWARD(void, commit)
FORWARD(void, waitUntilCompleted)
FORWARD(MTLCommandBufferStatus, status)
FORWARD(NSError *, error)
FORWARD(double, GPUStartTime)
FORWARD(double, GPUEndTime)
- (void)encodeSignalEvent:(id<MTLEvent>)event value:(uint64_t)value {
    [inner encodeSignalEvent:event value:value];
}
- (void)encodeWaitForEvent:(id<MTLEvent>)event value:(uint64_t)value {
    [inner encodeWaitForEvent:event value:value];
}
- (void)addCompletedHandler:(MTLCommandBufferHandler)handler {
    [inner addCompletedHandler:handler];
}
@end

namespace at::mps {
enum class SyncType { NONE, COMMIT, COMMIT_AND_WAIT };

struct MPSStream {
    void *commandBuffer();
    void endKernelCoalescing();
    void synchronize(SyncType type);

    id<MTLCommandQueue> queue = [MTLCreateSystemDefaultDevice() newCommandQueue];
    dispatch_queue_t serial = dispatch_queue_create("metal gpu stream", nullptr);
    DoubleMPSBuffer *buffer = [DoubleMPSBuffer alloc];
    id<MTLBlitCommandEncoder> encoder = nil;
};

static thread_local MPSStream *current;
static int throws_in; /* calls until one throws; 0 for never */

static void enter(MPSStream *stream) {
    dispatch_assert_queue(stream->serial);
    if (throws_in && --throws_in == 0) throw std::runtime_error("MPS backend out of memory");
}

MPSStream *getDefaultMPSStream() {
    static MPSStream *stream = new MPSStream;
    return stream;
}

MPSStream *getCurrentMPSStream() { return current ? current : getDefaultMPSStream(); }

static void *open_buffer(MPSStream *stream) {
    if (!stream->buffer->inner) stream->buffer->inner = [[stream->queue commandBuffer] retain];
    return stream->buffer;
}

static void end_encoder(MPSStream *stream) {
    [stream->encoder endEncoding];
    [stream->encoder release];
    stream->encoder = nil;
}

void *MPSStream::commandBuffer() {
    enter(this);
    return open_buffer(this);
}

void MPSStream::endKernelCoalescing() {
    enter(this);
    end_encoder(this);
}

void MPSStream::synchronize(SyncType type) {
    enter(this);
    end_encoder(this);
    if (type == SyncType::NONE) return;
    open_buffer(this);
    [buffer commit];
    if (type == SyncType::COMMIT_AND_WAIT) [buffer waitUntilCompleted];
    [buffer->inner release];
    buffer->inner = nil;
    if (type == SyncType::COMMIT) open_buffer(this); /* commitAndContinue takes a slot at once */
}
} // namespace at::mps

using namespace at::mps;

namespace torch::mps {
#ifndef WITHOUT_DISPATCH_QUEUE
dispatch_queue_t get_dispatch_queue() { return getDefaultMPSStream()->serial; }
#endif

void synchronize() {
    dispatch_sync_f(getDefaultMPSStream()->serial, nullptr, [](void *) {
        @autoreleasepool {
            getDefaultMPSStream()->synchronize(SyncType::COMMIT_AND_WAIT);
        }
    });
}
} // namespace torch::mps

/* An operator: it leaves its encoder open and its buffer uncommitted. A negative time faults. */
extern "C" void stand_in_launch(double seconds) {
    dispatch_sync_f(getDefaultMPSStream()->serial, &seconds, [](void *seconds) {
        @autoreleasepool {
            MPSStream *stream = getDefaultMPSStream();
            open_buffer(stream);
            DoubleBuffer *buffer = (DoubleBuffer *)stream->buffer->inner;
            if (!stream->encoder) stream->encoder = [[buffer blitCommandEncoder] retain];
            if (*(double *)seconds < 0)
                [buffer doubleFault];
            else
                [buffer doubleWork:*(double *)seconds];
        }
    });
}

extern "C" void stand_in_synchronize() { torch::mps::synchronize(); }

extern "C" void stand_in_throw_in(int calls) { throws_in = calls; }

extern "C" void stand_in_use_other_stream(int other) { current = other ? new MPSStream : nullptr; }
