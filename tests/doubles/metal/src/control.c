#include "control.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DOUBLE_NAME(name) #name,
static const char *const names[] = {DOUBLE_VALUES(DOUBLE_NAME)};

/* Relaxed, so that counting adds no ordering that would hide a race from ThreadSanitizer. */
static _Atomic int64_t values[DOUBLE_COUNT] = {[DOUBLE_wait_limit_ms] = 5000, [DOUBLE_devices] = 1};
static bool forked;

int64_t double_add(double_value which, int64_t change) {
    return atomic_fetch_add_explicit(&values[which], change, memory_order_relaxed) + change;
}

void double_abort(const char *why) {
    fprintf(stderr, "Metal double: %s\n", why);
    abort();
}

void double_enter(void) {
    if (forked) double_abort("Metal was used after fork");
    ADD(calls, 1);
}

static double_value find(const char *name) {
    for (int i = 0; i < DOUBLE_COUNT; i++)
        if (strcmp(names[i], name) == 0) return i;
    double_abort("no such switch or counter");
}

int64_t double_get(const char *name) { return double_add(find(name), 0); }

void double_set(const char *name, int64_t value) {
    atomic_store(&values[find(name)], value);
    double_wake();
}

static void note_fork(void) { forked = VALUE(calls) > 0; }

__attribute__((constructor)) static void read_switches(void) {
    pthread_atfork(NULL, NULL, note_fork);
    const char *text = getenv("METAL_DOUBLE");
    char name[64];
    long long value;
    int used;
    for (; text && sscanf(text, " %63[a-z_]=%lld%n", name, &value, &used) == 2; text += used)
        values[find(name)] = value;
}
