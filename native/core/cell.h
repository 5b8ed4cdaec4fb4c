/* The shared cell behind an interprocess event: a small file that each user maps.
 *
 * Who is alive is told by POSIX record locks, which the system drops when a process dies, zombie
 * or not, in any namespace. Each user holds a read lock on byte 0, and a write lock on the byte
 * of its member number. Closing any descriptor of a file drops a process's locks on it, so a
 * process opens each cell once. */
#ifndef GEV_CELL_H
#define GEV_CELL_H

#include "core.h"

#define GEV_CELL_TRACKS 64
#define GEV_CELL_NAME 32

/* One stream's recordings, which complete in order. Only its owner writes to it. */
typedef struct {
    _Atomic uint32_t owner; /* A member, or 0 while nothing is pending. */
    _Atomic uint64_t issued, completed;
    _Atomic uint64_t failed_first, failed_last;       /* The latest run of failures. */
    _Atomic uint64_t forgotten_first, forgotten_last; /* Covers all earlier runs. */
    char reason[200];
} gev_track;

typedef struct {
    char magic[16];
    _Atomic uint32_t members;   /* The last member number given out. */
    _Atomic uint32_t unclaimed; /* Handles given out, and not opened yet. */
    _Atomic uint32_t changes;   /* Waiters sleep on this. */
    _Atomic uint32_t sleepers;
    _Atomic uint64_t latest; /* Number * GEV_CELL_TRACKS + track; 0 if it is simply complete. */
    gev_track tracks[GEV_CELL_TRACKS];
} gev_shared;

/* The core's lock guards what is not fixed or atomic. */
typedef struct gev_cell {
    gev_link link;
    gev_shared *shared;      /* Fixed. */
    int file;                /* Fixed. */
    _Atomic uint32_t member; /* 0 in a forked child, until it joins. */
    size_t references;
    bool exported, closing;
    gev_job job;
    struct {
        gev_lane *lane; /* Whose track it is, while `recordings` is not empty. */
        gev_link recordings;
        _Atomic int64_t checked; /* When its owner was last known to be alive. */
    } tracks[GEV_CELL_TRACKS];
    char path[]; /* Fixed. */
} gev_cell;

gev_cell *gev_cell_open(const char *directory, const char *name, bool create);
int gev_cell_join(gev_cell *cell);
bool gev_cell_has_member(gev_cell *cell, uint32_t member);
void gev_cell_release(gev_cell *cell, gev_driver *closer); /* Locked. */

#endif
