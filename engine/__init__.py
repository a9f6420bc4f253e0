"""The reference trainer: Word2Vec, Doc2Vec and LSI, safe at any size. See docs/engine.md."""

import os
from pkgutil import extend_path

# In a checkout's root these sources shadow an installed copy, which holds the compiled parts.
__path__ = extend_path(__path__, __name__)

from engine import guards
from engine.callbacks import Callback
from engine.corpus import TaggedDocument
from engine.doc2vec import Doc2Vec
from engine.errors import CheckpointError, CorpusError, RowAccessError, TrainingError
from engine.linalg import qr
from engine.lsi import LsiModel
from engine.vectors import KeyedVectors
from engine.word2vec import Word2Vec

__all__ = [
    "Callback",
    "CheckpointError",
    "CorpusError",
    "Doc2Vec",
    "KeyedVectors",
    "LsiModel",
    "RowAccessError",
    "TaggedDocument",
    "TrainingError",
    "Word2Vec",
    "guards",
    "qr",
]

if os.environ.get("ENGINE_DEFECT"):
    from engine import defects

    defects.enable(os.environ["ENGINE_DEFECT"])
