/* Keep a copy of the end of the job's output, without standing between the job and its files.
 *
 * Python writes through write(), and the C++ runtime's last words go through fputs() and
 * fwrite(). What C code prints with printf() is not seen.
 */
#include "preload.h"

#include <stdio.h>
#include <string.h>

#undef fwrite
WRAPS(write)
WRAPS(fputs)
WRAPS(fwrite)

char last_words[LAST_WORDS_KEPT];
atomic_size_t last_words_length;

static void copy_output(int descriptor, const char *text, size_t length) {
    post_output(descriptor, text, length);
    if (descriptor != STDERR_FILENO) return;
    size_t start = atomic_fetch_add(&last_words_length, length);
    for (size_t i = length > LAST_WORDS_KEPT ? length - LAST_WORDS_KEPT : 0; i < length; i++)
        last_words[(start + i) % LAST_WORDS_KEPT] = text[i];
}

EXPORT ssize_t write(int descriptor, const void *bytes, size_t length) {
    ssize_t written = NEXT(write)(descriptor, bytes, length);
    if (written > 0 && (descriptor == STDOUT_FILENO || descriptor == STDERR_FILENO))
        copy_output(descriptor, bytes, (size_t)written);
    return written;
}

EXPORT int fputs(const char *text, FILE *stream) {
    int result = NEXT(fputs)(text, stream);
    if (result >= 0 && stream == stderr) copy_output(STDERR_FILENO, text, strlen(text));
    return result;
}

EXPORT size_t fwrite(const void *items, size_t size, size_t count, FILE *stream) {
    size_t written = NEXT(fwrite)(items, size, count, stream);
    if (stream == stderr) copy_output(STDERR_FILENO, items, written * size);
    return written;
}
