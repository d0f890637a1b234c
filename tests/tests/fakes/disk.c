// For LD_PRELOAD. It counts the calls that change a file, and makes one of them go wrong.
//
// The setting `killed_at` is the number of the call in the middle of which the process dies, and
// `full_at` that of the first to find the disk full. They count from one.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>

#include "control.h"

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))
#define MOST_FILES 1024

static atomic_long calls;
// Written, or for the folder renamed in, since the last sync.
static atomic_bool unsynced[MOST_FILES], folder_unsynced;

enum fate { DONE, KILLED, FULL };

static enum fate fate(void) {
    long call = ++calls, full_at = setting("full_at");
    if (call == setting("killed_at")) return KILLED;
    return full_at && call >= full_at ? FULL : DONE;
}

#define MEET(fate)                           \
    switch (fate) {                          \
    case KILLED: kill(getpid(), SIGKILL);    \
    case FULL: return errno = ENOSPC, -1;    \
    case DONE: break;                        \
    }

// Of the file at `path`, or of any file if that is NULL.
static void report_if_unsynced(const char *path, const char *when) {
    struct stat named, open;
    for (int file = 0; file < MOST_FILES; file++) {
        if (!unsynced[file]) continue;
        if (path && !stat(path, &named) && !fstat(file, &open) && named.st_ino != open.st_ino) continue;
        fprintf(stderr, "UNSYNCED file at %s\n", when);
    }
}

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) {
    enum fate its = fate();
    // A write is torn between two nodes, as one between two pages would be.
    if (its != DONE) REAL(pwrite64)(file, bytes, count / 64 * 32, offset);
    MEET(its);
    unsynced[file % MOST_FILES] = 1;
    return REAL(pwrite64)(file, bytes, count, offset);
}

int ftruncate64(int file, off64_t length) {
    MEET(fate());
    return REAL(ftruncate64)(file, length);
}

int fdatasync(int file) {
    MEET(fate());
    unsynced[file % MOST_FILES] = 0;
    return REAL(fdatasync)(file);
}

int fsync(int folder) {
    MEET(fate());
    folder_unsynced = 0;
    return REAL(fsync)(folder);
}

int rename(const char *from, const char *to) {
    MEET(fate());
    // p_aux says that all the rest is done.
    report_if_unsynced(strstr(to, "p_aux") ? NULL : from, to);
    folder_unsynced = 1;
    return REAL(rename)(from, to);
}

__attribute__((destructor)) static void at_exit(void) {
    report_if_unsynced(NULL, "the end");
    if (folder_unsynced) fprintf(stderr, "UNSYNCED folder\n");
    fprintf(stderr, "disk calls: %ld\n", (long)calls);
}
