import os
import stat

import pytest


@pytest.fixture
def snapshot():
    """Returns all that can be known of a tree. Any change moves a file's ctime."""

    def take(root, leaving=("out",)):
        found = {}
        for folder, folders, names in os.walk(root):
            folders[:] = [name for name in folders if name not in leaving]
            for name in folders + names:
                status = os.lstat(path := os.path.join(folder, name))
                with open(path if stat.S_ISREG(status.st_mode) else os.devnull, "rb") as file:
                    content = file.read(1 << 20)
                found[path] = (status.st_ino, status.st_mode, status.st_ctime_ns, content)
        return found

    return take
