/* The only part that depends on the processor. */
#include "preload.h"

#include <ucontext.h>

#if defined(__x86_64__)

/* In the order of gregset_t. */
const char *const register_names[] = {"r8",  "r9",  "r10", "r11", "r12", "r13", "r14", "r15", "rdi",
                                      "rsi", "rbp", "rbx", "rdx", "rax", "rcx", "rsp", "rip", NULL};

static void read_machine(struct fault *fault, const mcontext_t *machine) {
    enum { PAGE_FAULT = 14, WAS_WRITE = 2, WAS_FETCH = 16 };
    for (int i = 0; register_names[i]; i++) fault->registers[i] = (uint64_t)machine->gregs[i];
    fault->pc = (uint64_t)machine->gregs[REG_RIP];
    fault->sp = (uint64_t)machine->gregs[REG_RSP];
    if (machine->gregs[REG_TRAPNO] == PAGE_FAULT && fault->info.si_code > 0) {
        greg_t error = machine->gregs[REG_ERR];
        fault->access = error & WAS_FETCH ? "execute" : error & WAS_WRITE ? "write" : "read";
    }
}

#elif defined(__aarch64__)

const char *const register_names[] = {"x0",  "x1",  "x2",  "x3",  "x4",  "x5",  "x6",  "x7",
                                      "x8",  "x9",  "x10", "x11", "x12", "x13", "x14", "x15",
                                      "x16", "x17", "x18", "x19", "x20", "x21", "x22", "x23",
                                      "x24", "x25", "x26", "x27", "x28", "x29", "x30", NULL};

static void read_machine(struct fault *fault, const mcontext_t *machine) {
    for (int i = 0; register_names[i]; i++) fault->registers[i] = machine->regs[i];
    fault->pc = machine->pc;
    fault->sp = machine->sp;
}

#else

const char *const register_names[] = {NULL};

static void read_machine(struct fault *fault, const mcontext_t *machine) {
    (void)fault, (void)machine;
}

#endif

void capture_fault(struct fault *fault, const siginfo_t *info, const void *context) {
    *fault = (struct fault){.info = *info, .error_number = errno, .access = "unknown"};
    read_machine(fault, &((const ucontext_t *)context)->uc_mcontext);
}
