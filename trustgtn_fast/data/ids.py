"""Ids as text, in the one spelling under which users are stored."""

from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trustgtn_fast.data.cells import as_mask, text_column


def as_given(values: Any) -> pa.Array:
    """Strings or numbers as text, with strings left exactly as they are."""
    return text_column(values).combine_chunks()


def as_listed(values: Any) -> pa.Array:
    """Like `as_given`, where a single id stands for a list of one."""
    return as_given([values] if np.isscalar(values) else values)


def as_text(values: Any) -> pa.Array:
    """Strings or numbers as ids: `7`, `7.0`, `"7"` and `" 7"` all give `"7"`.

    Ids are trimmed, and their accents are composed (Unicode's NFC).
    """
    text = pc.utf8_trim_whitespace(as_given(values))
    accented = as_mask(pc.invert(pc.string_is_ascii(text)))
    if not accented.any():
        return text
    # Up to version 25 at least, Arrow's `utf8_normalize` leaves accents decomposed even for NFC.
    composed = [normalize("NFC", cell) for cell in text.filter(accented).to_pylist()]
    return pc.replace_with_mask(text, accented, pa.array(composed, text.type))
