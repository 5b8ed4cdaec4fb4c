/* Spinning before a sleep. It pays only while the thread that is waited for has a processor of its
 * own and is quick, so a thread whose spins come to nothing sits more and more of them out. */
#include "core.h"

#define SPIN_TIME (50 * GEV_MICROSECOND) /* About what sleeping and being woken can cost. */
#define MOST_SKIPPED 255

bool gev_spin(gev_spinner *spinner, bool (*done)(void *), void *argument, int64_t deadline) {
    if (!gev_spinning_helps()) return false;
    if (spinner->skip) {
        spinner->skip--;
        return false;
    }
    for (int64_t until = gev_min(deadline, gev_deadline(SPIN_TIME)); gev_now() < until;) {
        if (done(argument)) {
            spinner->penalty /= 2;
            return true;
        }
        gev_relax();
    }
    spinner->skip = spinner->penalty;
    spinner->penalty = (unsigned)gev_min(2 * spinner->penalty + 1, MOST_SKIPPED);
    return false;
}
