/* Spinning before a sleep. It pays only while the thread that is waited for has a processor of its
 * own and is quick, so after a few spins that came to nothing there is a pause, longer each time.
 * All threads pause together: two that hand work to and fro gain only if both spin. */
#include "core.h"

#define SPIN_TIME (50 * GEV_MICROSECOND) /* About what sleeping and being woken can cost. */
#define SHORTEST_PAUSE (250 * GEV_MICROSECOND)
#define LONGEST_PAUSE (16 * GEV_MILLISECOND)
#define FIRST_CREDIT 4
#define MOST_CREDIT 16

/* Only hints, so an update may be lost. */
static _Atomic int64_t paused_until, next_pause = SHORTEST_PAUSE;
static _Atomic int credit = FIRST_CREDIT;

static bool gained(void) {
    if (credit < MOST_CREDIT && ++credit == MOST_CREDIT) next_pause = SHORTEST_PAUSE;
    return true;
}

static bool wasted(void) {
    if ((credit -= 2) >= 0) return false;
    paused_until = gev_deadline(next_pause);
    next_pause = gev_min(2 * next_pause, LONGEST_PAUSE);
    credit = FIRST_CREDIT;
    return false;
}

bool gev_spin(bool (*done)(void *), void *argument, int64_t deadline) {
    int64_t now = gev_now();
    if (now < paused_until || !gev_spinning_helps()) return false;
    if (done(argument)) return true; /* That says nothing about spinning. */
    for (int64_t until = gev_min(deadline, now + SPIN_TIME); gev_now() < until; gev_relax())
        if (done(argument)) return gained();
    return wasted();
}
