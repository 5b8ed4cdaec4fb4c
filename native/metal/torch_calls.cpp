#include "torch_calls.h"

#include <cstdio>
#include <exception>

namespace {

const int COMMIT = 1; /* at::mps::SyncType::COMMIT */

template <class Call> bool guarded(char *error, Call call) {
    try {
        call();
        return true;
    } catch (const std::exception &thrown) {
        std::snprintf(error, GEV_TORCH_ERROR_SIZE, "%s", thrown.what());
    } catch (...) {
        std::snprintf(error, GEV_TORCH_ERROR_SIZE, "an exception that is not a std::exception");
    }
    return false;
}

} // namespace

bool gev_torch_stream(const gev_torch *torch, void **stream, void **dispatch_queue, char *error) {
    return guarded(error, [&] {
        void *current = torch->current_stream();
        *stream = current == torch->default_stream() ? current : nullptr;
        *dispatch_queue = torch->dispatch_queue();
    });
}

bool gev_torch_open_buffer(const gev_torch *torch, void *stream, void **buffer, char *error) {
    return guarded(error, [&] {
        torch->end_encoding(stream);
        *buffer = torch->command_buffer(stream);
    });
}

bool gev_torch_commit(const gev_torch *torch, void *stream, char *error) {
    return guarded(error, [&] { torch->synchronize_stream(stream, COMMIT); });
}

bool gev_torch_synchronize(const gev_torch *torch, char *error) {
    return guarded(error, [&] { torch->synchronize_device(); });
}
