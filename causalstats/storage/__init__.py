"""Saved results. The ``saved.py`` beside each kind of result declares its schema, with the types of ``schema``."""

from causalstats.storage.documents import FORMAT, KINDS, RESULT, Kind, load, save
from causalstats.storage.files import write_file

__all__ = ["FORMAT", "KINDS", "RESULT", "Kind", "load", "save", "write_file"]
