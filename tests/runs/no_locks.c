/* Preloaded into a process, this makes every file lock fail with the error code NO_LOCKS_ERRNO,
   for Python and for compiled libraries alike. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>

static int refuse(void) {
    errno = atoi(getenv("NO_LOCKS_ERRNO"));
    return -1;
}

static int is_lock(int command) {
    return command == F_SETLK || command == F_SETLKW || command == F_OFD_SETLK ||
           command == F_OFD_SETLKW;
}

int flock(int file, int operation) { return refuse(); }

#define WITHOUT_LOCKS(name) \
    int name(int file, int command, ...) { \
        va_list rest; \
        va_start(rest, command); \
        void *argument = va_arg(rest, void *); \
        va_end(rest); \
        int (*real)(int, int, ...) = dlsym(RTLD_NEXT, #name); \
        return is_lock(command) ? refuse() : real(file, command, argument); \
    }

WITHOUT_LOCKS(fcntl)
WITHOUT_LOCKS(fcntl64)
