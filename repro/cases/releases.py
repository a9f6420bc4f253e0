"""The upstream releases that the cases run, with companions that they are known to work with."""

import sys
from typing import TypedDict


class Release(TypedDict):
    python: str
    pins: list[str]


GENSIM_3_8 = Release(
    python="3.8", pins=["gensim==3.8.3", "numpy==1.19.5", "scipy==1.5.4", "smart-open==5.2.1"]
)
# Its wheels end at Python 3.13.
GENSIM_4_4 = Release(python=f"3.{min(sys.version_info.minor, 13)}", pins=["gensim==4.4.0"])
SPACY_2_2 = Release(python="3.8", pins=["spacy==2.2.4", "thinc==7.4.0", "numpy==1.19.5"])


def gensim_3_6(numpy: str, scipy: str) -> Release:
    companions = ["smart-open==1.9.0", "Pyro4==4.75"]
    pins = ["gensim==3.6.0", f"numpy=={numpy}", f"scipy=={scipy}", *companions]
    return Release(python="3.7", pins=pins)
