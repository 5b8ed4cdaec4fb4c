/* Interprocess events. The state is in an anonymous file of the exporter, which importers reach
 * through /proc, so nothing outlives the processes. Cells stay mapped: points may refer to them. */
#include "standin.h"
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TURNS = 4 * QUEUE_DEPTH };

struct Cell {
    int64_t serial;
    _Atomic bool abandoned;
    _Atomic uint64_t latest;
    _Atomic uint64_t finished[TURNS]; /* Recordings on different streams end in any order. */
};

typedef struct {
    int pid, fd;
    int64_t serial;
} Handle;

bool cell_abandoned(const Cell *cell) { return cell->abandoned; }
uint64_t cell_latest(const Cell *cell) { return cell->latest; }
uint64_t cell_begin(Cell *cell) { return ++cell->latest; }
bool cell_done(const Cell *cell, uint64_t turn) { return cell->finished[turn % TURNS] >= turn; }
void cell_finish(Cell *cell, uint64_t turn) { cell->finished[turn % TURNS] = turn; }

static Cell *map(int fd) {
    struct stat status;
    if (fd < 0 || fstat(fd, &status) || status.st_size != sizeof(Cell)) return NULL;
    Cell *cell = mmap(NULL, sizeof(Cell), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return cell == MAP_FAILED ? NULL : cell;
}

CUresult cell_create(CUevent event) {
    event->cell_fd = memfd_create("standin-cuda-event", MFD_CLOEXEC);
    if (ftruncate(event->cell_fd, sizeof(Cell)) || !(event->cell = map(event->cell_fd)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    event->cell->serial = now_ns();
    return CUDA_SUCCESS;
}

void cell_close(CUevent event) {
    if (event->cell_fd < 0) return;
    event->cell->abandoned = true;
    close(event->cell_fd);
}

CUresult cuIpcGetEventHandle(CUipcEventHandle *out, CUevent event) {
    ENTER();
    TRY(event_check(event));
    if (event->cell_fd < 0) return CUDA_ERROR_INVALID_HANDLE;
    memset(out, 0, sizeof *out);
    memcpy(out, &(Handle){getpid(), event->cell_fd, event->cell->serial}, sizeof(Handle));
    return CUDA_SUCCESS;
}

CUresult cuIpcOpenEventHandle(CUevent *event, CUipcEventHandle bytes) {
    ENTER();
    TRY(usable(current));
    Handle handle;
    memcpy(&handle, &bytes, sizeof handle);
    if (handle.pid == getpid()) return CUDA_ERROR_INVALID_CONTEXT;

    char path[64], target[64] = "";
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.pid, handle.fd);
    if (readlink(path, target, sizeof target - 1) < 0 || !strstr(target, "standin-cuda-event"))
        return CUDA_ERROR_INVALID_HANDLE;
    int fd = open(path, O_RDWR | O_CLOEXEC);
    Cell *cell = map(fd);
    if (fd >= 0) close(fd);
    if (!cell || cell->serial != handle.serial) return CUDA_ERROR_MAP_FAILED;
    *event = event_new(CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS);
    (*event)->cell = cell;
    return CUDA_SUCCESS;
}
