#ifndef GEV_SPIN_H
#define GEV_SPIN_H

#include <stdbool.h>
#include <stdint.h>

/* Asks `done` for a short while, or not at all. True if it said yes. */
bool gev_spin(bool (*done)(void *), void *argument, int64_t deadline);

#endif
