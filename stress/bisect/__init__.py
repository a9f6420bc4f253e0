"""From which value of an integer on does a command fail?"""

from stress.bisect.command import Param, bisect

__all__ = ["Param", "bisect"]
