from contextlib import closing

from kubedevice.system.locks import SharedLock


def test_each_sees_the_other_however_often_they_ask(tmp_path):
    with closing(SharedLock(tmp_path / "lock")) as first:
        assert (first.is_alone(), first.arrivals()) == (True, 0)
        with closing(SharedLock(tmp_path / "lock")) as second:
            second.announce()
            assert [each.is_alone() for each in (first, second) * 2] == [False] * 4
        assert (first.is_alone(), first.arrivals()) == (True, 1)
