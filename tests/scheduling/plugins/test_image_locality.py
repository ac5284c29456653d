import pytest

from tests.support.manifests import node, pod
from tests.support.scheduling import container, scores_of


def having(name, **mebibytes):
    found = node(name)
    found["status"]["images"] = [{"names": [f"r:5000/{x}:latest"], "sizeBytes": y << 20} for x, y in mebibytes.items()]
    return found


NODES = having("a", rare=800, common=800, tiny=20, huge=9000), having("b", common=800)


@pytest.mark.parametrize(
    ("images", "scores"),
    [
        (["common:latest"], [79, 79]),
        (["common"], [79, 79]),
        (["common:1"], [0, 0]),
        (["rare"], [38, 0]),
        (["tiny"], [0, 0]),
        (["huge"], [100, 0]),
        (["rare", "common"], [59, 39]),
    ],
)
def test_score(images, scores):
    main, *early = (container(f"c{index}", image=f"r:5000/{each}") for index, each in enumerate(images))
    assert scores_of("ImageLocality", *NODES, pod("new", containers=[main], initContainers=early)) == scores
