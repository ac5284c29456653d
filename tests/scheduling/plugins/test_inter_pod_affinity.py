import pytest

from kubedevice.model.releases import RELEASES
from tests.support.manifests import manifest, node, pod, running
from tests.support.random_placement import HOST, PREFERRED, REQUIRED, ZONE
from tests.support.scheduling import fitting, outcome_of, scores_of

NODES = [node(name, {HOST: name, ZONE: zone}) for name, zone in ("a1", "b1", "c2")] + [node("d", {HOST: "d"})]
NAMESPACES = [manifest("Namespace", "default"), manifest("Namespace", "other", {"labels": {"team": "red"}})]
RED = {"matchLabels": {"team": "red"}}
NOT_RED = {"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["red"]}]}


def term(app="db", key=ZONE, **fields):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key, **fields}


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def preferring(weight, wanted):
    return {
        "podAffinity" if weight > 0 else "podAntiAffinity": {
            PREFERRED: [{"weight": abs(weight), "podAffinityTerm": wanted}]
        }
    }


def db(on="a", affinity=None, namespace="default", **labels):
    meta = {"namespace": namespace, "labels": {"app": "db"} | labels}
    return running(f"db-{on}", on, meta=meta, affinity=affinity)


def new(affinity):
    return pod("new", meta={"labels": {"app": "web", "version": "2"}}, affinity=affinity)


MERGED = {"labelSelector": {"matchExpressions": [{"key": "version", "operator": "In", "values": ["2"]}]}}
NOMINATED = pod(
    "waiting", meta={"resourceVersion": "9"}, status={"nominatedNodeName": "a"}, affinity=apart(term("web"))
)
FILTERS = {
    "affinity by zone": ([db()], near(term()), "a b"),
    "affinity by host": ([db()], near(term(key=HOST)), "a"),
    "affinity for no pod": ([], near(term()), ""),
    "the first of its kind needs only the label": ([], near(term("web")), "a b c"),
    "one on an unlabelled node leaves it the first": ([db("d", app="web")], near(term("web")), "a b c"),
    "the second follows the first": ([db("c", app="web")], near(term("web")), "c"),
    "one pod must match every term": ([db(), db("b", app="cache")], near(term(), term("cache")), ""),
    "anti-affinity": ([db()], apart(term()), "c d"),
    "each anti-affinity term counts alone": ([db(), db("c", app="cache")], apart(term(), term("cache")), "d"),
    "a running pod's anti-affinity": ([db(affinity=apart(term("web")))], None, "c d"),
    "a running pod's affinity binds no one": ([db(affinity=near(term("web")))], None, "a b c d"),
    "a nominated pod's anti-affinity holds on its node": ([NOMINATED], apart(term()), "b c d"),
    "or if a bound pod repels the pod too": ([NOMINATED, db("c", apart(term("web")))], None, "b d"),
    "but not on its own": ([NOMINATED], None, "a b c d"),
    "no selector": ([db()], apart(term(labelSelector=None)), "a b c d"),
    "an empty selector": ([db()], apart(term(labelSelector={})), "c d"),
    "another namespace": ([db(namespace="other")], apart(term()), "a b c d"),
    "namespaces": ([db(namespace="other"), db("c")], apart(term(namespaces=["other"])), "c d"),
    "namespaceSelector": ([db(namespace="other"), db("c")], apart(term(namespaceSelector=RED)), "c d"),
    "both": ([db(namespace="other"), db("c")], apart(term(namespaceSelector=RED, namespaces=["default"])), "d"),
    "an empty namespaceSelector": ([db(namespace="other")], apart(term(namespaceSelector={})), "c d"),
    "a running pod's negative namespaceSelector": (
        [db(affinity=apart(term("web", namespaceSelector=NOT_RED)), namespace="other")],
        None,
        "c d",
    ),
    "matchLabelKeys": ([db(version="1"), db("c", version="2")], apart(term(matchLabelKeys=["version"])), "a b d"),
    "mismatchLabelKeys": ([db(version="1"), db("c", version="2")], apart(term(mismatchLabelKeys=["version"])), "c d"),
    "a key that the pod lacks": ([db()], apart(term(matchLabelKeys=["tier"])), "c d"),
    "a relabelled pod keeps its first value": (
        [db(affinity=apart(term(matchLabelKeys=["version"]) | MERGED), version="3")],
        None,
        "c d",
    ),
}


@pytest.mark.parametrize(("others", "affinity", "nodes"), FILTERS.values(), ids=FILTERS)
def test_filter(others, affinity, nodes):
    assert fitting(*NODES, *NAMESPACES, *others, new(affinity)) == nodes


@pytest.mark.parametrize(("minor", "nodes"), [(33, "a b c d"), (34, "c d")])
def test_a_new_pods_negative_namespace_selector_selects_all_since_1_34(minor, nodes):
    objects = db(namespace="other"), new(apart(term(namespaceSelector=NOT_RED)))
    assert fitting(*NODES, *NAMESPACES, *objects, release=RELEASES[minor]) == nodes


BY_NAME = {"matchLabels": {"kubernetes.io/metadata.name": "other"}}
UNDECLARED = {
    "it has a pod that may repel": ([db(namespace="other")], apart(term(namespaceSelector=RED)), "undecided"),
    "it has a pod that may attract": ([db(namespace="other")], near(term(namespaceSelector=RED)), "undecided"),
    "a running pod may repel its pods": ([db(affinity=apart(term("web", namespaceSelector=RED)))], None, "undecided"),
    "it has no such pod": ([db(namespace="other")], apart(term("cache", namespaceSelector=RED)), "fits"),
    "its name is known": ([db(namespace="other")], near(term(namespaceSelector=BY_NAME)), "fits"),
    "it is listed as well": ([db(namespace="other")], near(term(namespaceSelector=RED, namespaces=["other"])), "fits"),
    "the term is only preferred": ([db(namespace="other")], preferring(-1, term(namespaceSelector=RED)), "fits"),
}


@pytest.mark.parametrize(("others", "affinity", "verdict"), UNDECLARED.values(), ids=UNDECLARED)
def test_a_namespace_that_the_input_lacks(others, affinity, verdict):
    outcome = outcome_of(*NODES, *others, new(affinity))
    assert (outcome.verdict, outcome.code) == (verdict, "not-evaluated" if verdict == "undecided" else None)


LIKES_WEB, NEEDS_WEB = db("c", preferring(30, term("web"))), db("c", near(term("web")))
IGNORING = {"ignores_preferred_terms_of_existing_pods": True}
SCORES = {
    "each matching pod counts": ([db(), db("b"), db("c")], preferring(5, term()), {}, [200, 200, 100, 0]),
    "anti-affinity counts against": ([db(), db("b"), db("c")], preferring(-5, term()), {}, [0, 0, 100, 200]),
    "a running pod's preference": ([db(), LIKES_WEB], preferring(10, term()), {}, [50, 50, 200, 0]),
    "a running pod's need": ([db(), NEEDS_WEB], preferring(1, term()), {}, [100, 100, 200, 0]),
    "with no weight": ([NEEDS_WEB], None, {"hard_pod_affinity_weight": 0}, [0, 0, 0, 0]),
    "running pods are ignored": ([LIKES_WEB], None, IGNORING, [0, 0, 0, 0]),
    "unless the pod has preferences": ([LIKES_WEB], preferring(1, term("cache")), IGNORING, [0, 0, 200, 0]),
}


@pytest.mark.parametrize(("others", "affinity", "profile", "scores"), SCORES.values(), ids=SCORES)
def test_score(others, affinity, profile, scores):
    assert scores_of("InterPodAffinity", *NODES, *others, new(affinity), **profile) == scores
