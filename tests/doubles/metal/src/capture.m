/* Metal capture. Like the real one it writes a directory, and refuses one that exists. */
#include "objects.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool enabled;
static atomic_bool capturing;

__attribute__((constructor)) static void read_environment(void) {
    const char *value = getenv("MTL_CAPTURE_ENABLED");
    enabled = value && strcmp(value, "1") == 0;
}

@interface DoubleDescriptor : MTLCaptureDescriptor {
  @public
    id object;
    NSURL *url;
    MTLCaptureDestination destination;
}
@end

@implementation DoubleDescriptor
- (void)dealloc {
    [url release];
    [super dealloc];
}
@end

@implementation MTLCaptureDescriptor
+ (instancetype)alloc {
    return self == objc_getClass("DoubleDescriptor") ? [super alloc] : [DoubleDescriptor alloc];
}
- (void)setCaptureObject:(id)object {
    ((DoubleDescriptor *)self)->object = object;
}
- (void)setDestination:(MTLCaptureDestination)destination {
    ((DoubleDescriptor *)self)->destination = destination;
}
- (void)setOutputURL:(NSURL *)url {
    ((DoubleDescriptor *)self)->url = [url retain];
}
@end

static MTLCaptureManager *shared;

static void make_shared(void) { shared = [[MTLCaptureManager alloc] immortal]; }

static const char *start(DoubleDescriptor *descriptor) {
    if (![shared supportsDestination:descriptor->destination])
        return "Capture layer is not inserted.";
    if (capturing) return "Already capturing.";
    if (!descriptor->object || !descriptor->url) return "The descriptor is incomplete.";
    const char *path = [descriptor->url fileSystemRepresentation], *suffix = strrchr(path, '.');
    if (!suffix || strcmp(suffix, ".gputrace")) return "The extension must be gputrace.";
    if (mkdir(path, 0777)) return "The file could not be saved.";
    capturing = true;
    return NULL;
}

@implementation MTLCaptureManager
+ (MTLCaptureManager *)sharedCaptureManager {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    double_enter();
    pthread_once(&once, make_shared);
    return shared;
}
- (BOOL)supportsDestination:(MTLCaptureDestination)destination {
    return enabled && destination == MTLCaptureDestinationGPUTraceDocument;
}
- (BOOL)startCaptureWithDescriptor:(MTLCaptureDescriptor *)descriptor error:(NSError **)error {
    const char *failure = start((DoubleDescriptor *)descriptor);
    if (failure && error) *error = [double_new_error(failure) autorelease];
    return !failure;
}
- (void)stopCapture {
    capturing = false;
}
- (BOOL)isCapturing {
    return capturing;
}
@end
