/* Loaded with LD_PRELOAD. Copies each write, truncation and sync of a file in IDEM_TEST_FOLDER to the tape
 * IDEM_TEST_TAPE, once it has been done. `power.rs` reads the tape. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static void record(int fd, char kind, int64_t offset, const void *bytes, size_t length) {
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    static FILE *tape;
    const char *folder = getenv("IDEM_TEST_FOLDER");
    char link[32], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) <= (ssize_t)strlen(folder) || strstr(path, folder) != path) return;
    pthread_mutex_lock(&turn);
    if (!tape) tape = fopen(getenv("IDEM_TEST_TAPE"), "w");
    fprintf(tape, "%c %s %lld %zu\n", kind, path + strlen(folder) + 1, (long long)offset, length);
    fwrite(bytes, 1, length, tape);
    fflush(tape);
    pthread_mutex_unlock(&turn);
}

ssize_t pwrite64(int fd, const void *bytes, size_t length, off64_t offset) {
    ssize_t written = syscall(SYS_pwrite64, fd, bytes, length, offset);
    if (written > 0) record(fd, 'w', offset, bytes, written);
    return written;
}

int ftruncate64(int fd, off64_t length) {
    int failed = syscall(SYS_ftruncate, fd, length);
    if (!failed) record(fd, 't', length, "", 0);
    return failed;
}

int fsync(int fd) {
    int failed = syscall(SYS_fsync, fd);
    if (!failed) record(fd, 's', 0, "", 0);
    return failed;
}

ssize_t pwrite(int fd, const void *bytes, size_t length, off_t offset) { return pwrite64(fd, bytes, length, offset); }
int ftruncate(int fd, off_t length) { return ftruncate64(fd, length); }
int fdatasync(int fd) { return fsync(fd); }
