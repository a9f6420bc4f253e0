/* Keeps a preloaded library to the functions that glibc 2.17 has, whichever glibc compiles it.
 *
 * A program refuses to start if a preloaded library needs a function that its glibc lacks. Include
 * this before any header of the system. setup.py does the linker's part.
 */
#pragma once
#define _GNU_SOURCE

#include <features.h>

/* From 2.38 on, the headers would turn strtol and atoi into __isoc23_strtol. */
#undef __GLIBC_USE_C2X_STRTOL
#undef __GLIBC_USE_C23_STRTOL
#define __GLIBC_USE_C2X_STRTOL 0
#define __GLIBC_USE_C23_STRTOL 0

#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* libc.so has had fstat only since 2.33. On a 64-bit machine the kernel's structure is the same. */
#define fstat(descriptor, status) syscall(SYS_fstat, descriptor, status)
