/* os_signpost. The arguments are packed by the compiler's own built-in, as on a Mac, so a name or
 * format that is no literal does not compile, and %s without {public} arrives unreadable. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct os_log_s *os_log_t;
typedef uint64_t os_signpost_id_t;

#define OS_LOG_CATEGORY_POINTS_OF_INTEREST "PointsOfInterest"
#define OS_SIGNPOST_ID_EXCLUSIVE ((os_signpost_id_t)0xEEEEB0B5B2B2EEEE)

os_log_t os_log_create(const char *subsystem, const char *category);
bool os_signpost_enabled(os_log_t log);
os_signpost_id_t os_signpost_id_generate(os_log_t log);
void _os_signpost_emit_with_name_impl(void *image, os_log_t log, uint8_t type, os_signpost_id_t id,
                                      const char *name, const char *format, uint8_t *packed,
                                      uint32_t size);

#define DOUBLE_SIGNPOST(type, log, id, name, format, ...)                                          \
    do {                                                                                           \
        uint8_t packed[__builtin_os_log_format_buffer_size(format, __VA_ARGS__)];                  \
        if ((id) == 0 || (id) == UINT64_MAX || !os_signpost_enabled(log)) break;                   \
        __builtin_os_log_format(packed, format, __VA_ARGS__);                                      \
        _os_signpost_emit_with_name_impl(0, log, type, id, "" name, "" format, packed,             \
                                         sizeof packed);                                           \
    } while (0)

#define os_signpost_event_emit(...) DOUBLE_SIGNPOST(0, __VA_ARGS__)
#define os_signpost_interval_begin(...) DOUBLE_SIGNPOST(1, __VA_ARGS__)
#define os_signpost_interval_end(...) DOUBLE_SIGNPOST(2, __VA_ARGS__)
