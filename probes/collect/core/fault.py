"""Rebuild from a core the record that our signal handler would have sent."""

import os
import signal
import struct
from contextlib import suppress

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from probes.collect.core.dump import CoreDump
from probes.collect.crash_record import nearest_mappings
from probes.collect.linux.memory import Memory, Unreadable
from probes.evidence.crash import UNREPORTED_ADDRESS, Crash, MappedFile
from probes.evidence.process import Process
from probes.support.libraries import is_libc

# A signal frame of x86-64 starts with the address of this code, which calls rt_sigreturn.
_RETURN_FROM_SIGNAL = bytes.fromhex("48c7c00f0000000f05")
_SYSTEM_CALL = bytes.fromhex("0f05")
_WORDS_BEFORE_REGISTERS = 6
_MAX_SIGNAL_FRAME = 16_384  # with all the vector and tile registers
_SAVED = (
    "r8 r9 r10 r11 r12 r13 r14 r15 rdi rsi rbp rbx rdx rax rcx rsp rip _ _ error trap _ address"
)
_DIVIDE, _UNDEFINED_INSTRUCTION, _PROTECTION, _STACK_SEGMENT, _PAGE_FAULT = 0, 6, 13, 12, 14
_WAS_WRITE, _WAS_FETCH = 2, 16  # bits of a page fault's error code
# The si_code that the kernel gives with each signal and trap.
_CODES: dict[tuple[int, int], int] = {
    (signal.SIGSEGV, _PAGE_FAULT): 1,
    (signal.SIGSEGV, _PROTECTION): UNREPORTED_ADDRESS,
    (signal.SIGBUS, _PAGE_FAULT): 2,
    (signal.SIGBUS, _STACK_SEGMENT): UNREPORTED_ADDRESS,
    (signal.SIGFPE, _DIVIDE): 1,
    (signal.SIGILL, _UNDEFINED_INSTRUCTION): 2,
}
_MAX_MESSAGE_BYTES = 1000


def crash_in(core: CoreDump) -> Crash:
    """Returns the record of the thread that took the signal, whichever signal that was."""
    contents, memory = core.contents, core.open_memory()
    thread = contents.threads[0]
    crash = Crash(
        process=Process(core.pid, contents.parent, core.startup.command),
        time=0,
        tid=thread.tid,
        signal=thread.signal,
        code=0,
        registers=dict(thread.registers),
        maps=core.maps(),
    )
    _add_stack(crash, core.main_stack_top, crash.registers.pop("tls", 0))
    if (info := contents.signal) and info.number == crash.signal:
        crash.code, sender = info.code, info.detail & 0xFFFFFFFF
        if info.code > 0:
            crash.address = info.detail
        elif sender != core.pid:
            crash.sender = sender
    if crash.code <= 0 and crash.sender is None and "rsp" in crash.registers:
        _restore_handled_fault(crash, memory)
    crash.pc = crash.registers.get("rip", crash.registers.get("pc", 0))
    crash.sp = crash.registers.get("rsp", crash.registers.get("sp", 0))
    if crash.signal == signal.SIGABRT:
        crash.abort_message = _abort_message(core, memory)
    if crash.signal == signal.SIGBUS:
        crash.mapped_file = _mapped_file(core, crash)
    crash.maps = nearest_mappings(crash)
    return crash


def _add_stack(crash: Crash, main_top: int, thread_pointer: int) -> None:
    """Sets `stack_top` and `stack_size`. glibc keeps a thread's data at the top of its stack."""
    crash.stack_top = main_top if crash.tid == crash.process.pid else thread_pointer
    if stack := crash.mapping_at(crash.stack_top):
        crash.stack_size = stack.end - stack.start


def _restore_handled_fault(crash: Crash, memory: Memory) -> None:
    """Sets the code, registers and address of a fault that a handler caught first.

    A handler such as faulthandler's raises the signal again, so the core shows only that call.
    The fault's own registers lie in the signal frame: further up the stack, or just below it where
    the signal was blocked until the handler had returned."""
    pc, sp = crash.registers["rip"], crash.registers["rsp"]
    has_returned = not _is_in_system_call(memory, pc)
    start = sp - _MAX_SIGNAL_FRAME if has_returned else sp
    stack, names = memory.stack_words(start), _SAVED.split()
    for slot, word in enumerate(stack):
        if not returns_from_signal(memory, word):
            continue
        saved = dict(zip(names, stack[slot + _WORDS_BEFORE_REGISTERS :], strict=False))
        code = _CODES.get((crash.signal, saved.get("trap", -1)))
        # A signal that was sent finds a waiting thread in a system call, with an earlier trap.
        if not code or _is_in_system_call(memory, saved["rip"]):
            continue
        if has_returned and (saved["rip"], saved["rsp"]) != (pc, sp):
            continue
        crash.code, crash.registers = code, {name: saved[name] for name in crash.registers}
        if saved["trap"] == _PAGE_FAULT:
            crash.address, error = saved.get("address"), saved["error"]
            crash.access = "write" if error & _WAS_WRITE else "read"
            if error & _WAS_FETCH:
                crash.access = "execute"
        return


def _is_in_system_call(memory: Memory, pc: int) -> bool:
    return memory.up_to(pc - len(_SYSTEM_CALL), len(_SYSTEM_CALL)) == _SYSTEM_CALL


def returns_from_signal(memory: Memory, address: int) -> bool:
    """Whether an address is where the kernel makes a signal handler return to."""
    with suppress(Unreadable):
        return memory.read(address, len(_RETURN_FROM_SIGNAL)) == _RETURN_FROM_SIGNAL
    return False


def _abort_message(core: CoreDump, memory: Memory) -> str:
    """Returns what glibc left in `__abort_msg`: "double free or corruption", or an assertion."""
    libc = next((file for file in core.files if is_libc(file.path)), None)
    if not libc or libc.path in core.lost_libraries:
        return ""
    with suppress(OSError, ELFError, Unreadable, StopIteration), open(libc.path, "rb") as file:
        table = next(ELFFile(file).iter_sections("SHT_GNU_HASH"))
        symbol = table.get_symbol("__abort_msg")  # type: ignore[attr-defined]
        if symbol and (message := memory.word(libc.start + symbol["st_value"])):
            text = memory.up_to(message + struct.calcsize("I"), _MAX_MESSAGE_BYTES)
            return text.partition(b"\0")[0].decode(errors="replace").strip()
    return ""


def _mapped_file(core: CoreDump, crash: Crash) -> MappedFile | None:
    """Returns the file behind the fault if it has not been written since, and is too short or has
    no storage for that page."""
    address = crash.address or 0
    mapping = crash.mapping_at(address)
    if not mapping or not os.path.isfile(mapping.path) or core.is_newer(mapping.path):
        return None
    size, position = os.path.getsize(mapping.path), address - mapping.start + mapping.offset
    if position >= size:
        return MappedFile(size, 0)
    with suppress(OSError), open(mapping.path, "rb", buffering=0) as file:
        if file.seek(position, os.SEEK_HOLE) == position:
            return MappedFile(size, 0, has_hole=True)
    return None
