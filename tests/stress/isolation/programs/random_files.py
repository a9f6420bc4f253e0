"""random_files.py SEED COUNT ROOT LOG: do seeded things to a tree, and log all that was seen."""

import ctypes
import errno
import mmap
import os
import random
import shutil
import sqlite3
import stat
import subprocess
import sys
import tempfile

seed, count, root, log_path = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4]
pick = random.Random(seed)
libc = ctypes.CDLL(None, use_errno=True)
NAMES = ["a", "b", "c", "d", "e", "caf\udce9"]


def any_path():
    """Mostly something that exists, or a free name beside it, spelt in one of several ways."""
    path = root
    while True:
        present = sorted(os.listdir(path)) if os.access(path, os.R_OK | os.X_OK) else []
        name = pick.choice(present if present and pick.random() < 0.75 else NAMES)
        path = os.path.join(path, name)
        if not os.path.isdir(path) or pick.random() < 0.35 or path.count("/") > 14:
            break
    folder, name = os.path.split(path)
    return pick.choice([path, path, os.path.relpath(path), folder + "/./" + name])


def write(path):
    with open(path, pick.choice(["wb", "ab", "r+b", "xb"])) as file:
        return file.write(b"%d " % pick.randrange(1000))


def read(path):
    with open(path, "rb") as file:
        return len(file.read())


def through_a_mapping(path):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[0] = pick.randrange(256)


def replace_atomically(path):
    descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(path) or ".")
    os.write(descriptor, b"whole")
    os.close(descriptor)
    try:
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise


def in_a_database(path):
    database = sqlite3.connect(os.path.join(os.path.dirname(path), "runs.db"))
    try:
        with database:
            database.execute("create table if not exists runs (n)")
            database.execute("insert into runs values (1)")
        return database.execute("select count(*) from runs").fetchone()
    finally:
        database.close()


def through_a_descriptor(path):
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fchmod(descriptor, pick.choice([0o700, 0o755]))
        os.utime(descriptor, (7, 7))
        if not os.path.isdir(path):
            with open(f"/proc/self/fd/{descriptor}", "ab") as again:
                again.write(b"!")
    finally:
        os.close(descriptor)


def exchange(path):
    """With no function of libc's in between."""
    if libc.syscall(316, -100, os.fsencode(path), -100, os.fsencode(any_path()), 2):
        raise OSError(ctypes.get_errno(), "")


def in_a_shell(path):
    line = pick.choice(
        [
            'echo x >> "$1"',
            'mv -T "$1" "$2"',
            'rm -rf "$1"',
            'sed -i s/1/2/ "$1"',
            'mkdir -p "$1/c/d/e/a/b/c" && cd "$1/c" && touch ../a d/e/a/b/c/a && ls -A . ..',
            'cd "$1" && /bin/pwd && find . | sort',
        ]
    )
    words = ["env", "-i", "/bin/sh", "-c", line, "sh", path, any_path()]
    done = subprocess.run(words, capture_output=True)
    return done.returncode, done.stdout


def describe(path):
    status = os.lstat(path)
    size = None if stat.S_ISDIR(status.st_mode) else status.st_size
    return (
        oct(status.st_mode),
        size,
        status.st_mtime == 7,
        os.listxattr(path, follow_symlinks=False),
    )


def make_link(path):
    """It never leads upward, so that no walk leaves the tree."""
    os.symlink(pick.choice([pick.choice(NAMES), os.path.join(root, pick.choice(NAMES))]), path)


ACTIONS = [
    *(write, write, write, read, describe, through_a_mapping, replace_atomically, in_a_database),
    *(through_a_descriptor, exchange, in_a_shell, make_link),
    *(os.mkdir, os.mkdir, os.rmdir, os.unlink, os.readlink, os.path.realpath),
    lambda path: shutil.rmtree(path, ignore_errors=True),  # or the order of a listing would count
    lambda path: sorted(os.listdir(path)),
    lambda path: os.rename(path, any_path()),
    lambda path: os.rename(path, any_path()),
    lambda path: os.link(path, any_path(), follow_symlinks=False),
    lambda path: os.truncate(path, pick.randrange(9)),
    lambda path: os.chmod(path, pick.choice([0o700, 0o755, 0o555])),
    lambda path: os.utime(path, (7, 7)),
    lambda path: os.setxattr(path, "user.tried", b"yes"),
    lambda path: shutil.copyfile(path, any_path()) and None,
]

os.chdir(root)
seen = []
for _ in range(count):
    number, path = pick.randrange(len(ACTIONS)), any_path()
    try:
        result = ACTIONS[number](path)
    except (OSError, ValueError, sqlite3.Error) as error:
        result = errno.errorcode.get(getattr(error, "errno", None), type(error).__name__)
    seen.append((number, path, result))
for folder, folders, names in os.walk(root):
    folders.sort()
    for name in sorted(folders + names):
        path = os.path.join(folder, name)
        is_file = os.path.isfile(path) and os.access(path, os.R_OK)
        with open(path if is_file else os.devnull, "rb") as file:
            seen.append((path, describe(path), file.read(200)))
with open(log_path, "w") as log:
    log.write("\n".join(map(ascii, seen)))
