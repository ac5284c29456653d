from itertools import combinations

import pytest

from kubedevice.model.semver import Version

ASCENDING = "0.9.9 1.0.0-2 1.0.0-10 1.0.0-1a 1.0.0-B 1.0.0-a 1.0.0-a.1 1.0.0-a.b 1.0.0 1.0.9 1.0.10 1.1.0 10.0.0"


def test_order():
    for earlier, later in combinations(map(Version, ASCENDING.split()), 2):
        assert earlier < later
        assert not later <= earlier


def test_build_metadata_is_kept_but_not_compared():
    version = Version("1.2.3+007")
    assert {version} == {Version("1.2.3")}
    assert (str(version), version.major, version.minor, version.patch) == ("1.2.3+007", 1, 2, 3)


@pytest.mark.parametrize(
    "text", ["", "1.2", "1.2.3.4", "v1.2.3", "01.2.3", "1.2.3-01", "1.2.3-", "1.2.3+", "1.2.3-a..b", "1.2.3\n"]
)
def test_refused(text):
    with pytest.raises(ValueError, match="not a semantic version"):
        Version(text)
