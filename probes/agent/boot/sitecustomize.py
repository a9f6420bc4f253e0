# Starts the agent, then steps aside for the job's own sitecustomize, if it has one.
# Every Python on the job's PYTHONPATH reads this file, so its syntax must suit Python 2 as well.
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any  # noqa: F401


def _start_agent():  # type: () -> None
    # `site` has loaded both, while importlib's public names would add modules to the job.
    import _frozen_importlib_external as importers
    import _imp

    def freeze(code):  # type: (Any) -> Any
        """Rename the file of some code and of all within it to "<frozen PATH>". Tools that measure
        the job, such as coverage, pass over such code, unless its module has a `__file__`."""
        _imp._fix_co_filename(code, "<frozen " + code.co_filename + ">")  # type: ignore[attr-defined]
        return code

    class Loader(importers.SourceFileLoader):
        def get_code(self, name):  # type: (str) -> Any
            return freeze(super().get_code(name))

        def exec_module(self, module):  # type: (Any) -> None
            del module.__file__
            for folder in getattr(module, "__path__", ()):
                load_from(folder)
            super().exec_module(module)

    def load_from(folder):  # type: (str) -> None
        sys.path_importer_cache[folder] = importers.FileFinder(folder, (Loader, [".py"]))

    freeze(sys._getframe().f_code)
    folder = os.path.dirname(os.path.dirname(os.path.realpath(_file)))
    load_from(folder)
    package = sys.modules["_repro_agent"] = type(sys)("_repro_agent")
    package.__path__ = [folder]
    __import__("_repro_agent.start", fromlist=["start"]).start()


_file = os.path.abspath(globals().pop("__file__"))
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != os.path.dirname(_file)]

if sys.version_info >= (3, 7) and "REPRO_CHANNEL" in os.environ:
    try:  # noqa: SIM105 (contextlib is not loaded yet)
        _start_agent()
    except Exception:  # the job must run whatever becomes of us; the report says what was lost
        pass

# A .pth file may have started coverage before this one was read under its true name.
try:  # noqa: SIM105
    del sys.modules["coverage"].Coverage.current()._collector.data[os.path.realpath(_file)]
except Exception:  # as in most jobs, none has
    pass

# If there is no other, `site` expects this very ImportError and passes over it.
_self = sys.modules.pop(__name__)  # kept, since Python 2 clears a dropped module's globals
__import__(__name__)
