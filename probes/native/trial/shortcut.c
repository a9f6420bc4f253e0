/* Read an unchanged file of an isolated trial without waiting for the broker.
 *
 * Importing PyTorch makes over 17,000 such calls. REPRO_TRIAL has the password that takes openat2
 * past the filter, and the file in which stress/isolation/shortcut.py marks the changed paths.
 * Only reads come this way, and any doubt leaves the call to libc, and so to the broker.
 */
#include "../old_glibc.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef __x86_64__

enum { BITS = 1 << 23, OPENAT2 = 437, RESOLVE_NO_LINKS = 4, UNDECIDED = -10000 };
#define FNV_START 0x811C9DC5u
#define FNV_PRIME 0x01000193u
#define READING_FLAGS (O_CLOEXEC | O_DIRECTORY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY)

static const volatile uint8_t *marks;
static uint64_t password;

__attribute__((constructor)) static void map_marks(void) {
    const char *given = getenv("REPRO_TRIAL");
    if (!given) return;
    int error_number = errno;
    for (; *given >= '0' && *given <= '9'; given++) password = 10 * password + (*given - '0');
    long file = *given ? syscall(SYS_open, given + 1, O_RDONLY | O_CLOEXEC) : -1;
    if (file >= 0) {
        void *mapped = mmap(NULL, BITS / 8, PROT_READ, MAP_SHARED, (int)file, 0);
        if (mapped != MAP_FAILED) marks = mapped;
        close((int)file);
    }
    errno = error_number;
}

static bool is_marked(uint32_t code) { return marks[code % BITS / 8] >> code % 8 & 1; }

/* Whether a path is absolute, is spelt as the marks are, and neither it nor a folder above it is
 * marked. */
static bool is_untouched(const char *path) {
    if (!marks || !path || *path != '/') return false;
    uint32_t code = FNV_START;
    for (; *path; path++) {
        if (*path == '/') {
            const char *rest = path + 1 + (path[1] == '.') + (path[1] == '.' && path[2] == '.');
            if (is_marked(code) || *rest == '/' || !*rest) return false;
        }
        code = (code ^ (uint8_t)*path) * FNV_PRIME;
    }
    return !is_marked(code) && !is_marked((code ^ '/') * FNV_PRIME);
}

/* Returns a descriptor, -ENOENT, or UNDECIDED. A link might lead to a changed file. */
static long open_directly(const char *path, int flags) {
    if (!is_untouched(path)) return UNDECIDED;
    uint64_t how[] = {(uint64_t)flags, 0, RESOLVE_NO_LINKS};
    long result = OPENAT2;
    /* The password does not stay in its register, where a later call would find it. */
    __asm__ volatile("mov %5, %%r9; mov %4, %%r10; syscall; xor %%r9d, %%r9d"
                     : "+a"(result)
                     : "D"(AT_FDCWD), "S"(path), "d"(how), "i"(sizeof how), "m"(password)
                     : "rcx", "r9", "r10", "r11", "memory");
    return result >= 0 || result == -ENOENT ? result : UNDECIDED;
}

static long open_to_read(const char *path, long flags) {
    return (int)flags & ~READING_FLAGS ? UNDECIDED : open_directly(path, (int)flags);
}

static long examine(const char *path, long into, int flags) {
    long file = open_directly(path, O_PATH | O_CLOEXEC | flags);
    if (file < 0) return file;
    long result = syscall(SYS_fstat, file, into);
    syscall(SYS_close, file);
    return result ? UNDECIDED : 0;
}

/* Each of these functions takes at most three integers or pointers. */
#define WRAP(name, shortcut)                                                                       \
    static long (*next_##name)(long, long, long);                                                  \
    __attribute__((constructor)) static void find_##name(void) {                                   \
        next_##name = dlsym(RTLD_NEXT, #name);                                                     \
    }                                                                                              \
    __attribute__((visibility("default"))) long wrap_##name(long, long, long) __asm__(#name);      \
    long wrap_##name(long a, long b, long c) {                                                     \
        long result = shortcut;                                                                    \
        if (result == -ENOENT) return errno = ENOENT, -1;                                          \
        if (result != UNDECIDED) return result;                                                    \
        if (!next_##name) find_##name();                                                           \
        return next_##name(a, b, c);                                                               \
    }

WRAP(open, open_to_read((char *)a, b))
WRAP(open64, open_to_read((char *)a, b))
WRAP(stat, examine((char *)a, b, 0))
WRAP(stat64, examine((char *)a, b, 0))
WRAP(lstat, examine((char *)a, b, O_NOFOLLOW))
WRAP(lstat64, examine((char *)a, b, O_NOFOLLOW))
WRAP(__xstat64, examine((char *)b, c, 0))
WRAP(__lxstat64, examine((char *)b, c, O_NOFOLLOW))

#endif
