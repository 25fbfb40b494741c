/* Preloaded, it moves the wall clock by the seconds in the file $NIGHT_CLOCK, and kills git midway.
 * libfaketime 0.9.10 would do, but it breaks Python's time.sleep if told to spare CLOCK_MONOTONIC. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static int (*real_clock)(clockid_t, struct timespec *);
static volatile int64_t *offset;

__attribute__((constructor)) static void start(void) {
    int file = open(getenv("NIGHT_CLOCK"), O_RDONLY);
    offset = mmap(NULL, sizeof *offset, PROT_READ, MAP_SHARED, file, 0);
    if (offset == MAP_FAILED) abort();
    close(file);
    real_clock = dlsym(RTLD_NEXT, "clock_gettime");
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (!real_clock) start();
    int status = real_clock(clock, now);
    if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE) now->tv_sec += *offset;
    return status;
}

int gettimeofday(struct timeval *restrict now, void *restrict zone) {
    struct timespec exact;
    clock_gettime(CLOCK_REALTIME, &exact);
    TIMESPEC_TO_TIMEVAL(now, &exact);
    return 0;
}

time_t time(time_t *into) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return into ? (*into = now.tv_sec) : now.tv_sec;
}

/* Git ends each change by renaming its lock. A link in $NIGHT_KILLS names the lock to die with,
 * and is renamed by the one git that does. */
static void die_if_due(const char *lock) {
    const char *folder = getenv("NIGHT_KILLS");
    if (!folder || strcmp(program_invocation_short_name, "git")) return;
    for (int number = 0; number < 10; number++) {
        char due[PATH_MAX], done[PATH_MAX], pattern[PATH_MAX] = {0};
        snprintf(due, sizeof due, "%s/%d", folder, number);
        snprintf(done, sizeof done, "%s/%d.done", folder, number);
        if (readlink(due, pattern, sizeof pattern - 1) < 0 || fnmatch(pattern, lock, 0)) continue;
        if (renameat(AT_FDCWD, due, AT_FDCWD, done) == 0) raise(SIGKILL);
    }
}

int rename(const char *from, const char *to) {
    die_if_due(from);
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
