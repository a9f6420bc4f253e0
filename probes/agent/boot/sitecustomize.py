# Starts the agent, then steps aside for the job's own sitecustomize, if it has one.
# Every Python on the job's PYTHONPATH reads this file, so its syntax must suit Python 2 as well.
import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]

if sys.version_info >= (3, 7) and "REPRO_CHANNEL" in os.environ:
    try:
        _package = sys.modules["_repro_agent"] = type(sys)("_repro_agent")
        _package.__path__ = [os.path.join(os.path.dirname(os.path.realpath(__file__)), os.pardir)]
        __import__("_repro_agent.start", fromlist=["start"]).start()
    except Exception:  # the job must run whatever becomes of us; the report says what was lost
        pass

# If there is no other, `site` expects this very ImportError and passes over it.
_self = sys.modules.pop(__name__)  # kept, since Python 2 clears a dropped module's globals
__import__(__name__)
