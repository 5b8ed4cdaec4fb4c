/* The files behind shared cells: creating, checking, joining, leaving and sweeping them. */
#define _GNU_SOURCE
#include "cell.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "gpuevent-"
#define CROWD 100
#define OPEN_FLAGS (O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK)

static const char magic[16] = "gpuevent cell 1";

/* Held around opening and closing files, and taken before the core's lock. */
static pthread_mutex_t files = PTHREAD_MUTEX_INITIALIZER;
static gev_link cells = GEV_LIST(cells); /* Changed under both locks, read under either. */

static void lock_files(void) {
    gev_will_block();
    pthread_mutex_lock(&files);
}

static bool lock_byte(int file, short type, off_t byte) {
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    return fcntl(file, F_SETLK, &range) == 0;
}

bool gev_cell_has_member(gev_cell *cell, uint32_t member) {
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = member, .l_len = 1};
    return member == cell->member || fcntl(cell->file, F_GETLK, &range) || range.l_type != F_UNLCK;
}

/* Unlocks first: of two users that leave together, one must find the file free. */
static void leave(int file, const char *path) {
    struct stat status;
    lock_byte(file, F_UNLCK, 0);
    if (!lock_byte(file, F_WRLCK, 0)) return;
    if (!fstat(file, &status) && status.st_nlink) unlink(path);
    lock_byte(file, F_UNLCK, 0);
}

static bool is_name(const char *name) {
    return strlen(name) == GEV_CELL_NAME && strspn(name, "0123456789abcdef") == GEV_CELL_NAME;
}

static bool is_ours(int file, bool may_be_empty) {
    struct stat status;
    char start[sizeof magic];
    if (fstat(file, &status) || !S_ISREG(status.st_mode) || status.st_uid != geteuid() ||
        (status.st_mode & 0777) != 0600)
        return false;
    if (status.st_size == 0) return may_be_empty; /* Its creator was killed early. */
    return status.st_size == sizeof(gev_shared) &&
           pread(file, start, sizeof start, 0) == sizeof start &&
           !memcmp(start, magic, sizeof magic);
}

static gev_cell *find(const char *path) {
    GEV_EACH(at, &cells) {
        gev_cell *cell = GEV_OWNER(at, gev_cell, link);
        if (!strcmp(cell->path, path)) return cell;
    }
    return NULL;
}

/* A crowded folder is swept once a second, or making many events would take cubic time. */
static void sweep(const char *directory) {
    static int64_t not_before;
    DIR *listing = gev_now() < not_before ? NULL : opendir(directory);
    if (!listing) return;
    size_t count = 0;
    for (struct dirent *entry; (entry = readdir(listing)); count++) {
        char path[4096];
        if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) ||
            !is_name(entry->d_name + strlen(PREFIX)) ||
            snprintf(path, sizeof path, "%s/%s", directory, entry->d_name) >= (int)sizeof path ||
            find(path))
            continue;
        int file = open(path, OPEN_FLAGS);
        if (file < 0) continue;
        if (is_ours(file, true)) leave(file, path);
        close(file);
    }
    closedir(listing);
    if (count > CROWD) not_before = gev_deadline(GEV_SECOND);
}

static void discard(gev_cell *cell) {
    leave(cell->file, cell->path);
    if (cell->shared) munmap(cell->shared, sizeof *cell->shared);
    close(cell->file);
    free(cell);
}

/* A cell whose handle is still on its way to another process is kept. */
static void close_if_unused(gev_cell *cell) {
    gev_lock();
    bool unused =
        !cell->references && !cell->closing && !(cell->exported && cell->shared->unclaimed);
    if (unused) gev_unlink(&cell->link);
    gev_unlock();
    if (unused) discard(cell);
}

static void close_later(gev_job *job) {
    gev_cell *cell = GEV_OWNER(job, gev_cell, job);
    lock_files();
    gev_lock();
    cell->closing = false;
    gev_unlock();
    close_if_unused(cell);
    pthread_mutex_unlock(&files);
}

void gev_cell_release(gev_cell *cell, gev_driver *closer) {
    if (--cell->references || cell->closing) return;
    cell->closing = true;
    gev_chore(closer, &cell->job, close_later);
}

static int fail_system(const char *action, const char *path) {
    return gev_fail(GEV_E_SYSTEM, "cannot %s the interprocess event's file %s: %s", action, path,
                    strerror(errno));
}

static int join(gev_cell *cell) {
    if (cell->member) return GEV_OK;
    uint32_t member = atomic_fetch_add(&cell->shared->members, 1) + 1;
    lock_byte(cell->file, F_RDLCK, 0); /* A forked child may find it removed, which does no harm. */
    if (!lock_byte(cell->file, F_WRLCK, member)) return fail_system("lock", cell->path);
    cell->member = member;
    return GEV_OK;
}

int gev_cell_join(gev_cell *cell) {
    if (cell->member) return GEV_OK;
    lock_files();
    int status = join(cell);
    pthread_mutex_unlock(&files);
    return status;
}

/* False if a sweep got to the file first. */
static bool claim(int file) {
    struct stat status;
    return lock_byte(file, F_RDLCK, 0) && !fstat(file, &status) && status.st_nlink;
}

static int create_file(const char *path) {
    int file = -1;
    for (int attempt = 0; file < 0; attempt++) {
        if ((file = open(path, OPEN_FLAGS | O_CREAT | O_EXCL, 0600)) >= 0 && !claim(file)) {
            close(file);
            file = -1;
            errno = EEXIST;
        }
        if (file < 0 && (errno != EEXIST || attempt == 1000)) return fail_system("create", path);
        if (file < 0) usleep(100);
    }
    /* Written, not truncated: on a full file system a hole would be a SIGBUS later. */
    gev_shared blank = {0};
    memcpy(blank.magic, magic, sizeof magic);
    errno = ENOSPC;
    if (!fchmod(file, 0600) && write(file, &blank, sizeof blank) == sizeof blank) return file;
    int status = fail_system("write", path);
    unlink(path);
    close(file);
    return status;
}

static int open_file(const char *path) {
    int file = open(path, OPEN_FLAGS);
    if (file >= 0 && is_ours(file, false) && claim(file)) return file;
    if (file >= 0)
        close(file);
    else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
        return fail_system("open", path);
    return gev_fail(GEV_E_VALUE, "the interprocess handle is stale: every process that used the "
                                 "event has ended or dropped it, or it is from another user or "
                                 "machine");
}

static gev_cell *map(const char *path, bool create) {
    gev_cell *cell = gev_alloc(sizeof *cell + strlen(path) + 1);
    if (!cell) return NULL;
    strcpy(cell->path, path);
    if ((cell->file = create ? create_file(path) : open_file(path)) < 0) {
        free(cell);
        return NULL;
    }
    void *memory =
        mmap(NULL, sizeof(gev_shared), PROT_READ | PROT_WRITE, MAP_SHARED, cell->file, 0);
    if (memory != MAP_FAILED) cell->shared = memory;
    if (cell->shared ? join(cell) : fail_system("map", path)) {
        discard(cell);
        return NULL;
    }
    for (size_t i = 0; i < GEV_CELL_TRACKS; i++) gev_list_init(&cell->tracks[i].recordings);
    return cell;
}

gev_cell *gev_cell_open(const char *directory, const char *name, bool create) {
    char path[4096];
    if (!is_name(name) ||
        snprintf(path, sizeof path, "%s/" PREFIX "%s", directory, name) >= (int)sizeof path) {
        gev_fail(GEV_E_VALUE, "the interprocess handle does not name a shared cell");
        return NULL;
    }
    lock_files();
    for (gev_link *at = cells.next; at != &cells;) {
        gev_cell *cell = GEV_OWNER(at, gev_cell, link);
        at = at->next;
        close_if_unused(cell);
    }
    sweep(directory);
    gev_cell *cell = find(path);
    if (!cell) cell = map(path, create);
    if (cell) {
        gev_lock();
        if (!gev_linked(&cell->link)) gev_list_append(&cells, &cell->link);
        cell->references++;
        gev_unlock();
        uint32_t count = create ? 0 : cell->shared->unclaimed;
        while (count &&
               !atomic_compare_exchange_weak(&cell->shared->unclaimed, &count, count - 1)) {
        }
    }
    pthread_mutex_unlock(&files);
    return cell;
}

void gev_leave_cells(void) {
    lock_files();
    GEV_EACH(at, &cells) {
        gev_cell *cell = GEV_OWNER(at, gev_cell, link);
        leave(cell->file, cell->path);
    }
    pthread_mutex_unlock(&files);
}

/* The child has the mappings, but none of the locks and none of the recordings. */
void gev_cells_forked(void) {
    files = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    GEV_EACH(at, &cells) {
        gev_cell *cell = GEV_OWNER(at, gev_cell, link);
        cell->member = 0;
        cell->exported = cell->closing = false;
        for (size_t i = 0; i < GEV_CELL_TRACKS; i++) gev_list_init(&cell->tracks[i].recordings);
    }
}
