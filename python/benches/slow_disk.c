// Preloaded, this holds a process's positioned reads to 500 MB/s in all, as one disk with a queue would.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sys/uio.h>
#include <time.h>

#define NANOSECONDS_PER_BYTE 2

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long long busy_until;

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static ssize_t held(long long asked_at, ssize_t bytes) {
    pthread_mutex_lock(&lock);
    busy_until = (busy_until > asked_at ? busy_until : asked_at) + (bytes > 0 ? bytes : 0) * NANOSECONDS_PER_BYTE;
    struct timespec done = {busy_until / 1000000000, busy_until % 1000000000};
    pthread_mutex_unlock(&lock);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &done, NULL);
    return bytes;
}

#define HOLD(name, Buffer, Count)                                              \
    ssize_t name(int file, Buffer buffer, Count count, off_t offset) {         \
        ssize_t (*real)(int, Buffer, Count, off_t) = dlsym(RTLD_NEXT, #name);  \
        long long asked_at = now();                                            \
        return held(asked_at, real(file, buffer, count, offset));              \
    }

HOLD(pread64, void*, size_t)
HOLD(preadv, const struct iovec*, int)
HOLD(preadv64, const struct iovec*, int)
