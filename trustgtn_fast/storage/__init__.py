"""Saved models, which docs/saved-format.md describes. Nothing in them is a pickle."""

from trustgtn_fast.storage.folder import check_destination, drafting, existing
from trustgtn_fast.storage.format import Saved, load, save, save_draft, write_json

__all__ = [
    "Saved",
    "check_destination",
    "drafting",
    "existing",
    "load",
    "save",
    "save_draft",
    "write_json",
]
