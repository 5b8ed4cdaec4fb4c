/* Serial dispatch queues, for Linux only: the Mach-O build has the real header. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif
typedef struct dispatch_queue_s *dispatch_queue_t;
dispatch_queue_t dispatch_queue_create(const char *label, void *attributes);
void dispatch_sync_f(dispatch_queue_t queue, void *context, void (*work)(void *));
void dispatch_assert_queue(dispatch_queue_t queue);
#ifdef __cplusplus
}
#endif
