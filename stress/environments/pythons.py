"""Find an interpreter that is already installed."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# An interpreter starts in milliseconds; a broken version manager's shim may never answer.
ANSWER_TIMEOUT_S = 20

_ASK = "import platform as p; print(p.python_implementation(), p.python_version(), end='')"


def installed_python(version: str) -> Path | None:
    """A CPython whose version is `version`, or begins so: "3.8" matches 3.8.18."""
    return next((path for path in _candidates(version) if _is_version(path, version)), None)


def _candidates(version: str) -> Iterator[Path]:
    name = "python" + ".".join(version.split(".")[:2])
    yield Path(sys.base_prefix, "bin", name)
    # pyenv's shims on PATH refuse every version but the active one, so look behind them.
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from sorted(pyenv.glob(f"versions/3.*/bin/{name}"), reverse=True)
    for folder in os.get_exec_path():
        yield Path(folder, name).absolute()


def _is_version(python: Path, version: str) -> bool:
    try:
        answer = subprocess.run(
            [python, "-I", "-S", "-c", _ASK],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=ANSWER_TIMEOUT_S,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    return f"{answer}.".startswith(f"CPython {version}.")
