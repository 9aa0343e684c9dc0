import gc
import weakref

import pytest

from probrec.ops import collector


class Cycle:
    def __init__(self):
        self.itself = self


def test_garbage_from_a_pause_is_collected_after_it_even_if_it_fails():
    references = []

    def failing():
        with collector.paused():
            references.append(weakref.ref(Cycle()))
            raise ImportError(f"enabled: {gc.isenabled()}")

    with pytest.raises(ImportError, match="enabled: False"):
        failing()
    assert gc.isenabled()
    gc.collect()
    assert references[0]() is None


def test_a_pause_keeps_the_programs_own_settings():
    gc.disable()
    gc.freeze()
    try:
        with collector.paused():
            pass
        assert not gc.isenabled()
        assert gc.get_freeze_count() > 10_000
    finally:
        gc.unfreeze()
        gc.enable()
