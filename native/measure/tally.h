/* The sum and the distribution of any number of times, in bounded memory. The owner locks it. */
#ifndef GEV_TALLY_H
#define GEV_TALLY_H

#include "../core/core.h"
#include "gpuevent_measure.h"

/* Each doubling of the time has a row of 64 counts, so the middle of a bucket is within 1/128 of
 * every time in it. The first row counts single nanoseconds. */
enum { GEV_TALLY_BITS = 6, GEV_TALLY_COLUMNS = 1 << GEV_TALLY_BITS };
enum { GEV_TALLY_ROWS = 64 - GEV_TALLY_BITS };

typedef struct gev_tally {
    gev_phase_summary summary; /* Without its quantiles. */
    double min_ms;
    uint64_t *rows[GEV_TALLY_ROWS]; /* Each is made when first needed. */
} gev_tally;

void gev_tally_add(gev_tally *tally, double elapsed_ms);
void gev_tally_read(const gev_tally *tally, gev_phase_summary *summary);
void gev_tally_clear(gev_tally *tally); /* Frees the rows. */

#endif
