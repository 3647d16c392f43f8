"""Appending to a long array without copying it each time."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

_claiming = threading.Lock()


class _Store(np.ndarray[Any, Any]):
    """Memory with room to spare. Each array that was handed out is a view of its beginning."""

    used: int = 0


def appended(old: NDArray[Any], new: NDArray[Any]) -> NDArray[Any]:
    """`np.concatenate([old, new])`, at the cost of `new` alone if `old` is the latest result.

    The result shares its memory with `old`, whose own values never change. If something has been
    appended to `old` before, the room behind it is taken, and it is copied.
    """
    total, dtype = len(old) + len(new), np.result_type(old, new)
    store = old.base
    if not (isinstance(store, _Store) and dtype == store.dtype and _claim(store, old, total)):
        store = _Store(total + total // 4 + 1024, dtype)
        store.used = total
        store[: len(old)] = old
    store[len(old) : total] = new
    return np.ndarray(total, dtype, buffer=store)


def _claim(store: _Store, old: NDArray[Any], total: int) -> bool:
    """Reserve the room behind `old`, if it is free and large enough."""
    is_beginning = old.flags.c_contiguous and old.ctypes.data == store.ctypes.data
    with _claiming:
        if is_beginning and store.used == len(old) and total <= len(store):
            store.used = total
            return True
    return False
