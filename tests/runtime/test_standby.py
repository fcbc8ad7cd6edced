import threading
import time

import pytest

from mercer.runtime import standby
from mercer.runtime.standby import standing_by
from mercer.runtime.threads import are_helpers_awake, parallel_map


def test_every_item_of_every_step_is_done_before_the_next():
    def square(item):
        time.sleep(0.02 if item == 500 else 0)
        return item * item

    with standing_by():
        assert are_helpers_awake()
        for first in range(0, 1000, 5):
            items = range(first, first + 5)
            assert parallel_map(square, items, 2) == [item * item for item in items]
            time.sleep(0.03 if first == 700 else 0)  # The helper leaves, and is recalled.
    assert not are_helpers_awake()


def test_a_helpers_error_reaches_the_caller_and_the_helper_leaves(monkeypatch):
    offer, helpers = standby.offer, []
    monkeypatch.setattr(standby, "offer", lambda work: helpers.append(offer(work)) or helpers[-1])
    both, caller = threading.Barrier(2, timeout=30), threading.current_thread()

    def fail_in_the_helper(item):
        both.wait()
        if threading.current_thread() is not caller:
            raise KeyError(item)

    with standing_by():
        with pytest.raises(KeyError):
            parallel_map(fail_in_the_helper, range(2), 2)
        assert parallel_map(abs, [-1, -2], 2) == [1, 2]
    assert [helper.result(timeout=30) for helper in helpers] == [None] * len(helpers)
