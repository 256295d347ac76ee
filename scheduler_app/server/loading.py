"""Importing the application."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG_OBJECTS = 30_000  # A plan or a list makes thousands that live until it ends. By default 700 start a collection.


@contextmanager
def loading() -> Iterator[None]:
    """What is loaded in this block lives for good, so the collector visits it neither meanwhile, nor later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        gc.set_threshold(_YOUNG_OBJECTS)
