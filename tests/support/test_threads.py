"""Tasks on threads, of which the caller's is one."""

import threading

import pytest

from selsearch_cli._support.threads import thread_count, thread_map, using_threads


@pytest.mark.parametrize("threads", [1, 2, 50])
def test_results_keep_their_order(threads):
    with using_threads(threads):
        assert thread_map(str, range(20)) == list(map(str, range(20)))
    assert thread_count() == 1


def test_the_caller_works_beside_its_helper():
    both = threading.Barrier(2, timeout=30)
    before = threading.active_count()
    with using_threads(2):
        used = thread_map(lambda _: (both.wait(), threading.get_ident())[1], range(4))
    assert threading.active_count() <= before
    assert len(set(used)) == 2 and threading.get_ident() in used


@pytest.mark.parametrize("in_caller", [True, False])
def test_an_error_in_either_thread_is_raised(in_caller):
    both, caller = threading.Barrier(2, timeout=30), threading.get_ident()

    def work(_):
        both.wait()
        if (threading.get_ident() == caller) == in_caller:
            raise KeyError

    with pytest.raises(KeyError), using_threads(2):
        thread_map(work, range(2))
