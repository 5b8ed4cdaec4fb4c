/* Calls into PyTorch's C++, which may throw. Each returns false with the exception's words in
 * `error`: one that unwound through a dispatch queue or C would end the process. */
#ifndef GEV_TORCH_CALLS_H
#define GEV_TORCH_CALLS_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { GEV_TORCH_ERROR_SIZE = 512 };

/* A member function takes its object as the first argument, on both of Apple's architectures. */
typedef struct {
    void *(*dispatch_queue)(void);
    void *(*default_stream)(void);
    void *(*current_stream)(void);
    void (*end_encoding)(void *stream);
    void *(*command_buffer)(void *stream);
    void (*synchronize_stream)(void *stream, int how);
    void (*synchronize_device)(void);
} gev_torch;

/* `*stream` is NULL if the calling thread's current stream is not the default one. */
bool gev_torch_stream(const gev_torch *torch, void **stream, void **dispatch_queue, char *error);
/* On the dispatch queue: ends the open encoder and gives the open command buffer. */
bool gev_torch_open_buffer(const gev_torch *torch, void *stream, void **buffer, char *error);
/* On the dispatch queue: commits that buffer, and does not wait. */
bool gev_torch_commit(const gev_torch *torch, void *stream, char *error);
bool gev_torch_synchronize(const gev_torch *torch, char *error);

#ifdef __cplusplus
}
#endif
#endif
