/* Keeps each signpost as a line of `log stream --style ndjson`, in memory and, where
 * METAL_DOUBLE_LOG names a file, in that file. */
#define _GNU_SOURCE
#include "control.h"

#include <os/signpost.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct os_log_s {
    const char *subsystem, *category;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the three below */
static FILE *kept;
static char *kept_text;
static size_t kept_size;

os_log_t os_log_create(const char *subsystem, const char *category) {
    os_log_t log = malloc(sizeof *log);
    *log = (struct os_log_s){subsystem, category};
    return log;
}

bool os_signpost_enabled(os_log_t log) { return log && !VALUE(signposts_off); }

os_signpost_id_t os_signpost_id_generate(os_log_t log) {
    static _Atomic os_signpost_id_t last;
    return os_signpost_enabled(log) ? ++last : 0;
}

static void put_escaped(FILE *out, const char *text) {
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        fprintf(out, *c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
}

/* Clang packs two bytes of summary, then for each argument its flags, its size and its bytes. */
static void put_message(FILE *out, const char *format, const uint8_t *packed) {
    enum { PUBLIC = 2 };
    for (packed += 2; *format; format++) {
        if (*format != '%') {
            fputc(*format, out);
            continue;
        }
        if (format[1] == '{') format = strchr(format, '}');
        int digits = format[1] == '.' ? atoi(format + 2) : 6;
        format = strpbrk(format, "sf");
        union {
            const char *text;
            double number;
        } argument;
        memcpy(&argument, packed + 2, sizeof argument);
        bool readable = packed[0] & PUBLIC && !VALUE(signposts_private);
        if (*format == 's')
            put_escaped(out, readable ? argument.text : "<private>");
        else
            fprintf(out, "%.*f", digits, argument.number);
        packed += 2 + packed[1];
    }
}

void _os_signpost_emit_with_name_impl(void *image, os_log_t log, uint8_t type, os_signpost_id_t id,
                                      const char *name, const char *format, uint8_t *packed,
                                      uint32_t size) {
    (void)image, (void)size;
    static const char *const types[] = {"event", "begin", "end"};
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    pthread_mutex_lock(&lock);
    if (!kept) kept = open_memstream(&kept_text, &kept_size);
    long start = ftell(kept);
    fprintf(kept,
            "{\"signpostType\":\"%s\",\"signpostName\":\"%s\",\"signpostID\":%lu,"
            "\"subsystem\":\"%s\",\"category\":\"%s\",\"processID\":%d,\"threadID\":%d,"
            "\"machTimestamp\":%ld,\"eventMessage\":\"",
            types[type], name, id, log->subsystem, log->category, getpid(), gettid(),
            now.tv_sec * 1000000000 + now.tv_nsec);
    put_message(kept, format, packed);
    fputs("\"}\n", kept);
    fflush(kept);
    const char *path = getenv("METAL_DOUBLE_LOG");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (file) {
        fwrite(kept_text + start, 1, kept_size - start, file);
        fclose(file);
    }
    pthread_mutex_unlock(&lock);
}

/* Copies what fits and returns the whole size. */
size_t double_read_signposts(char *out, size_t room) {
    pthread_mutex_lock(&lock);
    size_t size = kept_size;
    if (size) memcpy(out, kept_text, size < room ? size : room);
    pthread_mutex_unlock(&lock);
    return size;
}

void double_clear_signposts(void) {
    pthread_mutex_lock(&lock);
    if (kept) rewind(kept);
    kept_size = 0;
    pthread_mutex_unlock(&lock);
}
