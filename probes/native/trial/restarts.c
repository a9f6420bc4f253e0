/* Keep a signal from failing a call that only waits for the broker.
 *
 * A handler without SA_RESTART, as all of Python's are, would make `stat` or `rename` fail with
 * EINTR, which no program expects. So we add that flag, and take its effect back for the calls
 * that such a handler is meant to interrupt.
 */
#include "../old_glibc.h"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <ucontext.h>

#ifdef __x86_64__

static int (*next_sigaction)(int, const struct sigaction *, struct sigaction *);
static struct sigaction job_actions[NSIG];

__attribute__((constructor)) static void find_sigaction(void) {
    next_sigaction = dlsym(RTLD_NEXT, "sigaction");
}

static bool waits_for_others(long call) {
    static const long calls[] = {
        SYS_read,     SYS_readv,    SYS_write,   SYS_writev,       SYS_ioctl,       SYS_wait4,
        SYS_waitid,   SYS_accept,   SYS_accept4, SYS_recvfrom,     SYS_recvmsg,     SYS_recvmmsg,
        SYS_sendto,   SYS_sendmsg,  SYS_futex,   SYS_flock,        SYS_fcntl,       SYS_splice,
        SYS_sendfile, SYS_sendmmsg, SYS_tee,     SYS_mq_timedsend, SYS_mq_timedreceive,
    };
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++)
        if (calls[i] == call) return true;
    return false;
}

static void on_signal(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    /* `syscall` leaves the address after it in RCX. To restart, the kernel steps back over it. */
    bool will_restart = registers[REG_RCX] == registers[REG_RIP] + 2 &&
                        registers[REG_R11] == registers[REG_EFL];
    if (will_restart && waits_for_others(registers[REG_RAX])) {
        registers[REG_RIP] += 2;
        registers[REG_RAX] = -EINTR;
    }
    job_actions[number].sa_sigaction(number, info, context); /* a plain handler takes the first */
}

static bool interrupts(int number, const struct sigaction *action) {
    bool is_fault = number == SIGSEGV || number == SIGBUS || number == SIGFPE ||
                    number == SIGILL || number == SIGABRT || number == SIGTRAP;
    bool is_handled = action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
    return is_handled && !is_fault && !(action->sa_flags & SA_RESTART);
}

__attribute__((visibility("default"))) int sigaction(int number, const struct sigaction *wanted,
                                                     struct sigaction *previous) {
    if (!next_sigaction) find_sigaction();
    if (number <= 0 || number >= NSIG) return next_sigaction(number, wanted, previous);
    struct sigaction before = job_actions[number], real;
    /* `signal` and `system` go round us, and may hand the job our own handler to put back. */
    if (wanted && wanted->sa_sigaction == on_signal) wanted = &before;
    if (wanted && interrupts(number, wanted)) {
        real = job_actions[number] = *wanted;
        real.sa_sigaction = on_signal;
        real.sa_flags |= SA_RESTART | SA_SIGINFO;
        wanted = &real;
    }
    int result = next_sigaction(number, wanted, previous);
    if (result == 0 && previous && previous->sa_sigaction == on_signal) *previous = before;
    return result;
}

#endif
