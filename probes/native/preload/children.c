/* Only a parent learns how its child ended, and only the sender knows who sent SIGKILL. */
#include "preload.h"

#include <sys/resource.h>
#include <sys/wait.h>

WRAPS(waitpid)
WRAPS(wait4)
WRAPS(waitid)
WRAPS(kill)

static pid_t note_end(pid_t child, int status, int *wanted) {
    if (child <= 0) return child;
    if (wanted) *wanted = status;
    if (WIFEXITED(status) || WIFSIGNALED(status)) post_event(CHILD_ENDED, child, status);
    return child;
}

EXPORT pid_t waitpid(pid_t which, int *wanted, int options) {
    int status = 0;
    pid_t child = NEXT(waitpid)(which, &status, options);
    return note_end(child, status, wanted);
}

EXPORT pid_t wait4(pid_t which, int *wanted, int options, struct rusage *usage) {
    int status = 0;
    pid_t child = NEXT(wait4)(which, &status, options, usage);
    return note_end(child, status, wanted);
}

EXPORT pid_t wait3(int *wanted, int options, struct rusage *usage) {
    return wait4(-1, wanted, options, usage);
}

EXPORT pid_t wait(int *wanted) { return waitpid(-1, wanted, 0); }

EXPORT int waitid(idtype_t kind, id_t which, siginfo_t *info, int options) {
    int result = NEXT(waitid)(kind, which, info, options);
    if (result != 0 || !info || info->si_pid <= 0) return result;
    if (info->si_code == CLD_EXITED)
        post_event(CHILD_ENDED, info->si_pid, W_EXITCODE(info->si_status, 0));
    else if (info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED)
        post_event(CHILD_ENDED, info->si_pid, W_EXITCODE(0, info->si_status));
    return result;
}

/* Posted first, since the sender may be among the victims. */
EXPORT int kill(pid_t target, int number) {
    if (number) post_event(SIGNAL_SENT, target, number);
    return NEXT(kill)(target, number);
}

EXPORT int killpg(pid_t group, int number) {
    if (group >= 0) return kill(-group, number);
    errno = EINVAL;
    return -1;
}
