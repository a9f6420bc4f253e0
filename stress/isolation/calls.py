"""Every system call of x86-64 Linux that can name or change a file, and what becomes of it."""

import errno
import os
import resource
from collections.abc import Callable, Iterator

from stress.isolation import detour
from stress.isolation.request import Request
from stress.isolation.seccomp import ALLOW, ASK_BROKER, Rule, equals, fail_with, has_bit, is_exactly
from stress.isolation.serving import (
    CHANGING,
    EMPTY_PATH,
    NO_FOLLOW,
    REMOVE_FOLDER,
    Server,
    Unsupported,
)

NEWEST_CALL = 462
"""mseal. Any later call fails as on an older kernel, since we don't know what it does."""

_Serve = Callable[[Server, Request], None]

READING: dict[int, _Serve] = {
    4: lambda s, c: s.status(c, c.name(0), 0, into=1),  # stat
    6: lambda s, c: s.status(c, c.name(0), NO_FOLLOW, into=1),  # lstat
    262: lambda s, c: s.status(c, c.name_at(0), c[3], into=2),  # newfstatat
    332: lambda s, c: s.status(c, c.name_at(0), c[2], into=4, mask=c[3]),  # statx
    89: lambda s, c: s.read_link(c, c.name(0)),  # readlink
    267: lambda s, c: s.read_link(c, c.name_at(0, may_be_empty=True)),  # readlinkat
    21: lambda s, c: s.inspect(c, c.name(0)),  # access
    269: lambda s, c: s.inspect(c, c.name_at(0)),  # faccessat
    439: lambda s, c: s.inspect(c, c.name_at(0, c[3] & EMPTY_PATH), c[3]),  # faccessat2
    80: lambda s, c: s.look(c, c.name(0)),  # chdir
    137: lambda s, c: s.look(c, c.name(0)),  # statfs
    191: lambda s, c: s.inspect(c, c.name(0)),  # getxattr
    192: lambda s, c: s.inspect(c, c.name(0), NO_FOLLOW),  # lgetxattr
    194: lambda s, c: s.inspect(c, c.name(0)),  # listxattr
    195: lambda s, c: s.inspect(c, c.name(0), NO_FOLLOW),  # llistxattr
    254: lambda s, c: s.look(c, c.name(1)),  # inotify_add_watch
    79: lambda s, c: s.working_folder(c),  # getcwd
    217: lambda s, c: s.list_folder(c),  # getdents64
    59: lambda s, c: s.start_program(c, c.name(0)),  # execve
    322: lambda s, c: s.start_program(c, c.name_at(0, c[4] & EMPTY_PATH), c[4]),  # execveat
    42: lambda s, c: s.socket(c, binds=False),  # connect
}

WRITING: dict[int, _Serve] = {
    2: lambda s, c: s.open(c, c.name(0), c[1], c[2]),  # open
    257: lambda s, c: s.open(c, c.name_at(0), c[2], c[3]),  # openat
    85: lambda s, c: s.open(c, c.name(0), os.O_CREAT | os.O_WRONLY | os.O_TRUNC, c[1]),  # creat
    76: lambda s, c: s.truncate(c, c.name(0)),  # truncate
    83: lambda s, c: s.make_folder(c, c.name(0), c[1]),  # mkdir
    258: lambda s, c: s.make_folder(c, c.name_at(0), c[2]),  # mkdirat
    133: lambda s, c: s.make(c, c.name(0)),  # mknod
    259: lambda s, c: s.make(c, c.name_at(0)),  # mknodat
    88: lambda s, c: s.make(c, c.name(1)),  # symlink
    266: lambda s, c: s.make(c, c.name_at(1)),  # symlinkat
    49: lambda s, c: s.socket(c, binds=True),  # bind
    84: lambda s, c: s.remove(c, c.name(0), REMOVE_FOLDER),  # rmdir
    87: lambda s, c: s.remove(c, c.name(0), 0),  # unlink
    263: lambda s, c: s.remove(c, c.name_at(0), c[2]),  # unlinkat
    82: lambda s, c: s.rename(c, c.name(0), c.name(1), 0),  # rename
    264: lambda s, c: s.rename(c, c.name_at(0), c.name_at(2), 0),  # renameat
    316: lambda s, c: s.rename(c, c.name_at(0), c.name_at(2), c[4]),  # renameat2
    86: lambda s, c: s.link(c, c.name(0), c.name(1), 0),  # link
    265: lambda s, c: s.link(c, c.name_at(0, c[4] & EMPTY_PATH), c.name_at(2), c[4]),  # linkat
    90: lambda s, c: s.alter(c, c.name(0)),  # chmod
    91: lambda s, c: s.alter(c, c.descriptor(0), by_path=90),  # fchmod
    268: lambda s, c: s.alter(c, c.name_at(0)),  # fchmodat
    92: lambda s, c: s.alter(c, c.name(0)),  # chown
    93: lambda s, c: s.alter(c, c.descriptor(0), by_path=92),  # fchown
    94: lambda s, c: s.alter(c, c.name(0), NO_FOLLOW),  # lchown
    260: lambda s, c: s.alter(c, c.name_at(0, c[4] & EMPTY_PATH), c[4]),  # fchownat
    132: lambda s, c: s.alter(c, c.name(0)),  # utime
    235: lambda s, c: s.alter(c, c.name(0)),  # utimes
    261: lambda s, c: s.alter(c, c.name_at(0, may_be_empty=not c.arguments[1])),  # futimesat
    280: lambda s, c: s.alter(  # utimensat
        c, c.name_at(0, may_be_empty=not c.arguments[1] or c[3] & EMPTY_PATH), c[3]
    ),
    188: lambda s, c: s.alter(c, c.name(0)),  # setxattr
    189: lambda s, c: s.alter(c, c.name(0), NO_FOLLOW),  # lsetxattr
    190: lambda s, c: s.alter(c, c.descriptor(0), by_path=188),  # fsetxattr
    197: lambda s, c: s.alter(c, c.name(0)),  # removexattr
    198: lambda s, c: s.alter(c, c.name(0), NO_FOLLOW),  # lremovexattr
    199: lambda s, c: s.alter(c, c.descriptor(0), by_path=197),  # fremovexattr
}

# After any of these, a path would mean one thing to the job and another to us.
_UNSUPPORTED = {
    155: "pivot_root",
    161: "chroot",
    163: "acct",
    165: "mount",
    166: "umount2",
    167: "swapon",
    304: "open_by_handle_at",
    308: "setns",
    428: "open_tree",
    429: "move_mount",
    430: "fsopen",
    433: "fspick",
    442: "mount_setattr",
}
# Programs fall back on older calls where these are missing: io_uring_setup, openat2, fchmodat2.
_OPENAT2 = 437
_MISSING = (425, _OPENAT2, 452)
# These change a file through a descriptor that is only for reading: FS_IOC_SETFLAGS,
# FS_IOC_SETVERSION, FS_IOC_FSSETXATTR, FS_IOC_ENABLE_VERITY and FS_IOC_SET_ENCRYPTION_POLICY.
_IOCTL, _CHANGING_IOCTLS = 16, (0x40086602, 0x40087602, 0x401C5820, 0x40806685, 0x800C6613)
_SETRLIMIT, _PRLIMIT = 160, 302
_OPEN_FLAGS_AT = {2: 1, 257: 2}


def serve(server: Server, call: Request) -> None:
    if call.number in _UNSUPPORTED:
        raise Unsupported(f"the job calls `{_UNSUPPORTED[call.number]}`, as a container does")
    (READING.get(call.number) or WRITING[call.number])(server, call)


def only_reads(call: Request) -> bool:
    if call.number in _OPEN_FLAGS_AT:
        return not call[_OPEN_FLAGS_AT[call.number]] & CHANGING
    return call.number in READING


def rules(detour_password: int, shortcut_password: int) -> Iterator[Rule]:
    """Yield the rules of the filter. A call of ours goes past it with a password."""
    yield Rule(262, has_bit(3, EMPTY_PATH), ALLOW)  # newfstatat and statx on a descriptor
    yield Rule(332, has_bit(2, EMPTY_PATH), ALLOW)
    for call in (*READING, *WRITING):
        yield Rule(call, is_exactly(detour.PASSWORD_POSITION, detour_password), ALLOW)
    for call in (*READING, *WRITING, *_UNSUPPORTED):
        yield Rule(call, [], ASK_BROKER)
    yield Rule(_OPENAT2, is_exactly(detour.PASSWORD_POSITION, shortcut_password), ALLOW)
    for call in _MISSING:
        yield Rule(call, [], fail_with(errno.ENOSYS))
    for request in _CHANGING_IOCTLS:
        yield Rule(_IOCTL, equals(1, request), fail_with(errno.EOPNOTSUPP))
    # The kernel would write a core file among the real ones, so its limit stays at 0.
    yield Rule(_SETRLIMIT, equals(0, resource.RLIMIT_CORE), fail_with(0))
    yield Rule(_PRLIMIT, is_exactly(2, 0), ALLOW)
    yield Rule(_PRLIMIT, equals(1, resource.RLIMIT_CORE), fail_with(0))
