#ifndef GEV_SPIN_H
#define GEV_SPIN_H

#include <stdbool.h>
#include <stdint.h>

/* How one thread's spins for one purpose have gone. Zeroed at first. */
typedef struct {
    unsigned penalty, skip;
} gev_spinner;

/* Asks `done` for a short while, or not at all. True if it said yes. */
bool gev_spin(gev_spinner *spinner, bool (*done)(void *), void *argument, int64_t deadline);

#endif
