"""What is served, and which fields are kept, under each release, gate and runtime config."""

from dataclasses import replace

import pytest

from kubedevice.apiserver import ApiServer
from kubedevice.apiserver.raw import at
from kubedevice.model.configuration import DEFAULT, configure
from kubedevice.model.problems import InputError
from kubedevice.model.releases import RELEASES
from tests.apiserver.raw_api import CORE, in_loop, serving
from tests.apiserver.samples import DRIVER

DRA = "/apis/resource.k8s.io"
CLASSIC = "DRAControlPlaneController=true"
OF_1_31 = ["deviceclasses", "podschedulingcontexts", "resourceclaims", "resourceclaimtemplates", "resourceslices"]
ANY_NODE = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "a", "operator": "Exists"}]}]}
TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"
LONG_AGO = "2020-01-01T00:00:00Z"
RULE = {"deviceSelector": {"driver": DRIVER}, "taint": {"key": "k", "effect": "NoSchedule", "timeAdded": LONG_AGO}}


def in_default(version, plural):
    return f"{DRA}/{version}/namespaces/default/{plural}"


def requesting(**request):
    return {"devices": {"requests": [{"name": "r", **request}]}}


def publishing(**device):
    pool = {"name": "p", "resourceSliceCount": 1}
    return {"driver": DRIVER, "pool": pool, "nodeName": "n", "devices": [{"name": "d", **device}]}


async def served(api, version):
    reply = await api.send("GET", f"{DRA}/{version}")
    return [each["name"] for each in reply.body.get("resources", ())]


@pytest.mark.parametrize(
    ("plural", "kind"), [("resourceslices", "ResourceSlice"), ("noderesourceslices", "NodeResourceSlice")]
)
@in_loop
async def test_r2_a_slice_of_1_30_keeps_its_node_and_driver(plural, kind):
    async with serving(configuration=configure(RELEASES[30])) as api:
        path = f"{DRA}/v1alpha2/{plural}"
        created = await api.create(path, "a", kind=kind, nodeName="n", driverName=DRIVER, namedResources={})
        assert created["kind"] == kind
        for field in ("nodeName", "driverName"):
            assert (await api.send("PUT", f"{path}/a", created | {field: "other"})).fields == [field]
        assert (await api.patch(f"{path}/a", {"namedResources": {"instances": [{"name": "d"}]}})).code == 200
        assert await api.names(f"{DRA}/v1alpha2/resourceslices?fieldSelector=nodeName=n,driverName={DRIVER}") == ["a"]


@in_loop
async def test_r5_class_parameters_are_a_full_resource():
    async with serving(configuration=configure(RELEASES[30])) as api:
        path = in_default("v1alpha2", "resourceclassparameters")
        [found] = [x for x in (await api.ok("GET", f"{DRA}/v1alpha2"))["resources"] if x["name"] in path.split("/")]
        assert (found["singularName"], found["namespaced"]) == ("resourceclassparameters", True)
        origin, bad = {"apiGroup": DRIVER, "kind": "Config", "name": "c"}, {"vendorParameters": [{"driverName": "a b"}]}
        await api.create(path, "a", {"labels": {"x": "1"}}, generatedFrom=origin)
        await api.create(path, "b")
        for reply in (
            await api.send("POST", path, {"metadata": {"name": "c"}} | bad),
            await api.patch(f"{path}/b", bad),
        ):
            assert reply.fields == ["vendorParameters[0].driverName"]
        assert (await api.ok("GET", path))["kind"] == "ResourceClassParametersList"
        assert await api.names(f"{path}?labelSelector=x") == ["a"]
        assert await api.names(f"{path}?fieldSelector=metadata.name!=a") == ["b"]
        table = await api.ok("GET", f"{path}/a", Accept=TABLE)
        assert [each["name"] for each in table["columnDefinitions"]] == ["Name", "GeneratedFrom", "Age"]
        rows = (await api.ok("GET", path, Accept=TABLE))["rows"]
        assert [each["cells"][:2] for each in rows] == [["a", f"Config.{DRIVER} c"], ["b", ""]]
        assert (await api.ok("DELETE", f"{path}/a"))["generatedFrom"] == origin


@pytest.mark.parametrize(
    ("release", "gate", "path", "spec", "field"),
    [
        (31, CLASSIC, in_default("v1alpha3", "resourceclaims"), {"controller": DRIVER}, "controller"),
        (31, CLASSIC, f"{DRA}/v1alpha3/deviceclasses", {"suitableNodes": ANY_NODE}, "suitableNodes"),
        (34, "DRAExtendedResource=true", f"{DRA}/v1/deviceclasses", {"extendedResourceName": "a.io/b"}, "extended"),
        (
            34,
            "DRADeviceTaints=true",
            f"{DRA}/v1/resourceslices",
            publishing(taints=[{"key": "a", "effect": "NoSchedule"}]),
            "taints",
        ),
        (
            34,
            "DRADeviceBindingConditions=true",
            f"{DRA}/v1/resourceslices",
            publishing(bindsToNode=True),
            "bindsToNode",
        ),
        (
            34,
            "DRAConsumableCapacity=true",
            f"{DRA}/v1/resourceslices",
            publishing(allowMultipleAllocations=True),
            "allowMul",
        ),
        (
            32,
            "DRAAdminAccess=true",
            in_default("v1beta1", "resourceclaims"),
            requesting(deviceClassName="c", adminAccess=True),
            "admin",
        ),
    ],
)
@in_loop
async def test_r6_gated_fields_are_dropped_on_create_and_kept_on_update(release, gate, path, spec, field, tmp_path):
    async with serving(configuration=configure(RELEASES[release], gate), data=tmp_path) as api:
        early = await api.create(path, "early", spec=spec)
    async with serving(configuration=configure(RELEASES[release]), data=tmp_path) as api:
        late = await api.create(path, "late", spec=spec)
        assert field not in str(late["spec"])
        assert field not in str((await api.ok("PUT", f"{path}/late", late | {"spec": spec}))["spec"])
        early["metadata"]["labels"] = {"a": "b"}
        assert field in str((await api.ok("PUT", f"{path}/early", early))["spec"])


@pytest.mark.parametrize(("gates", "expected"), [(CLASSIC, True), ("", False)])
@in_loop
async def test_r6_classic_status_needs_the_gate(gates, expected):
    async with serving(configuration=configure(RELEASES[31], gates)) as api:
        path = in_default("v1alpha3", "resourceclaims")
        await api.create(path, "a", spec={"controller": DRIVER})
        status = {"allocation": {"controller": DRIVER}, "deallocationRequested": True}
        reply = await api.patch(f"{path}/a/status", {"status": status})
        assert (reply.code, reply.body["status"] == status) == (200, expected)


@in_loop
async def test_validation_follows_the_dropping_and_a_later_release_s_field_is_unknown():
    alternatives = {
        "metadata": {"name": "a"},
        "spec": requesting(firstAvailable=[{"name": "s", "deviceClassName": "c"}]),
    }
    async with serving(configuration=configure(RELEASES[33])) as api:
        reply = await api.send("POST", in_default("v1beta2", "resourceclaims"), alternatives)
        assert (reply.code, reply.warnings) == (422, [])
    async with serving(configuration=configure(RELEASES[32])) as api:
        reply = await api.send("POST", in_default("v1beta1", "resourceclaims?fieldValidation=Strict"), alternatives)
        assert 'unknown field "spec.devices.requests[0].firstAvailable"' in reply.body["message"]


@pytest.mark.parametrize(
    ("label", "code"), [("resource.k8s.io/admin-access", 201), ("resource.kubernetes.io/admin-access", 422)]
)
@in_loop
async def test_1_33_has_its_own_label_for_admin_access(label, code):
    async with serving(configuration=configure(RELEASES[33], "DRAAdminAccess=true")) as api:
        await api.patch(CORE, {"metadata": {"labels": {label: "true"}}})
        claim = {"metadata": {"name": "a"}, "spec": requesting(deviceClassName="c", adminAccess=True)}
        assert (await api.send("POST", in_default("v1beta1", "resourceclaims"), claim)).code == code


@in_loop
async def test_1_30_names_a_pod_s_claim_under_source():
    async with serving(configuration=configure(RELEASES[30])) as api:
        entries = [{"name": "c", "source": {"resourceClaimName": "claim"}}]
        await api.create(
            f"{CORE}/pods", "a", spec={"containers": [{"name": "m", "image": "app"}], "resourceClaims": entries}
        )
        [listed] = (await api.ok("GET", f"{CORE}/pods"))["items"]
        assert at(listed, "spec.resourceClaims") == entries


@pytest.mark.parametrize("gates", ["", "DynamicResourceAllocation=false"])
@in_loop
async def test_r7_gates_do_not_decide_what_is_served(gates):
    async with serving(configuration=configure(RELEASES[31], gates)) as api:
        assert [each for each in await served(api, "v1alpha3") if "/" not in each] == OF_1_31
        path = in_default("v1alpha3", "podschedulingcontexts")
        await api.create(path, "leftover", spec={"selectedNode": "n"})
        await api.ok("DELETE", f"{path}/leftover")
        assert await api.names(path) == []


@pytest.mark.parametrize("plural", OF_1_31)
@in_loop
async def test_r10_each_resource_has_its_own_switch_and_takes_its_status_along(plural):
    everything = sorted([*OF_1_31, "podschedulingcontexts/status", "resourceclaims/status"])
    async with serving(configuration=configure(RELEASES[31], "", f"resource.k8s.io/v1alpha3/{plural}=false")) as api:
        assert await served(api, "v1alpha3") == [each for each in everything if each.split("/")[0] != plural]
        for each in OF_1_31:
            assert (await api.send("GET", f"{DRA}/v1alpha3/{each}")).code == (404 if each == plural else 200)


@pytest.mark.parametrize(
    ("switches", "versions"),
    [
        ("api/all=true", ["v1", "v1beta2", "v1beta1", "v1alpha3"]),
        ("api/all=true,api/ga=false,resource.k8s.io/v1alpha3/devicetaintrules=false", ["v1beta2", "v1beta1"]),
        ("resource.k8s.io/v1=false", []),
    ],
)
@in_loop
async def test_r11_versions_come_in_order_of_priority_and_an_empty_one_is_left_out(switches, versions):
    async with serving(configuration=configure(RELEASES[34], "", switches)) as api:
        groups = [each for each in (await api.ok("GET", "/apis"))["groups"] if each["name"] == "resource.k8s.io"]
        assert [each["version"] for group in groups for each in group["versions"]] == versions
        assert [group["preferredVersion"]["version"] for group in groups] == versions[:1]
        assert bool(await served(api, "v1alpha3")) == ("v1alpha3" in versions)


def test_r11_a_store_that_cannot_be_set_up_fails_the_group():
    with pytest.raises(InputError, match=r"cannot serve the group resource\.k8s\.io: .* v1/widgets"):
        ApiServer(configuration=replace(DEFAULT, resources=(*DEFAULT.resources, ("v1", "widgets"))))


@in_loop
async def test_a_devices_explicit_false_comes_back():
    flags = {"allowMultipleAllocations": False, "bindsToNode": False}
    async with serving() as api:
        stored = await api.create(f"{DRA}/v1/resourceslices", "s", spec=publishing(**flags))
    assert stored["spec"]["devices"] == [{"name": "d", **flags}]


@pytest.mark.parametrize(
    ("release", "rules_in", "has_status", "has_requests"),
    [
        (34, ["v1alpha3"], False, False),
        (35, ["v1alpha3"], True, False),
        (36, ["v1beta2", "v1alpha3"], True, True),
        (37, ["v1", "v1beta2", "v1alpha3"], True, True),
    ],
)
@in_loop
async def test_what_the_later_releases_serve(release, rules_in, has_status, has_requests):
    async with serving(configuration=configure(RELEASES[release], "", "api/all")) as api:
        names = {version: await served(api, version) for version in ("v1", "v1beta2", "v1alpha3")}
        assert [version for version in names if "devicetaintrules" in names[version]] == rules_in
        assert ("devicetaintrules/status" in names["v1alpha3"]) == has_status
        assert ("resourcepoolstatusrequests/status" in names["v1alpha3"]) == has_requests
        await api.create(f"{DRA}/v1alpha3/devicetaintrules", "r", spec=RULE)
        reply = await api.send("GET", f"{DRA}/{rules_in[0]}/devicetaintrules/r/status")
        assert reply.code == (200 if has_status else 404)


@pytest.mark.parametrize(("release", "renews"), [(35, False), (36, True)])
@in_loop
async def test_a_rules_status_and_spec_are_written_apart_and_a_new_effect_has_a_new_time(release, renews):
    async with serving(configuration=configure(RELEASES[release], "", "api/all")) as api:
        path = f"{DRA}/v1alpha3/devicetaintrules"
        done = {"type": "A", "status": "True", "reason": "B", "lastTransitionTime": LONG_AGO}
        status = {"status": {"conditions": [done]}}
        assert "status" not in await api.create(path, "r", spec=RULE, **status)
        assert (await api.patch(f"{path}/r/status", status | {"spec": {"taint": {"key": "x"}}})).body["spec"] == RULE
        changed = (await api.patch(f"{path}/r", {"spec": {"taint": {"effect": "NoExecute"}}, "status": None})).body
        assert changed["status"] == status["status"]
        assert (changed["spec"]["taint"]["timeAdded"] != LONG_AGO) == renews


@in_loop
async def test_slices_are_selected_by_pool_from_1_37():
    path = f"{DRA}/v1/resourceslices"
    async with serving(configuration=configure(RELEASES[37])) as api:
        await api.create(path, "s", spec=publishing())
        assert [await api.names(f"{path}?fieldSelector=spec.pool.name={each}") for each in "pq"] == [["s"], []]
    async with serving(configuration=configure(RELEASES[36])) as api:
        for query in ("", "&watch=true"):
            assert (await api.send("GET", f"{path}?fieldSelector=spec.pool.name=p{query}")).code == 400


@in_loop
async def test_a_pool_status_request_has_no_status_until_it_is_answered():
    async def row():
        return (await api.ok("GET", f"{path}/a", Accept=TABLE))["rows"][0]["cells"][1:9]

    async with serving(configuration=configure(RELEASES[36], "", "api/all")) as api:
        path = f"{DRA}/v1alpha3/resourcepoolstatusrequests"
        await api.create(path, "a", spec={"driver": DRIVER}, status={"poolCount": 0})
        labelled = (await api.patch(f"{path}/a", {"metadata": {"labels": {"a": "b"}}})).body
        assert ("status" in labelled, labelled["spec"]["limit"]) == (False, 100)
        assert await row() == [DRIVER, *"-----", 0, "Pending"]
        pool = {"driver": DRIVER, "poolName": "p", "generation": 1, "totalDevices": 3, "availableDevices": 3}
        done = {"type": "Complete", "status": "True", "reason": "B", "lastTransitionTime": LONG_AGO}
        await api.patch(f"{path}/a/status", {"status": {"poolCount": 2, "pools": [pool], "conditions": [done]}})
        assert await row() == [DRIVER, *"33000", 2, "Complete"]


BY_CLASS = {"deviceSelector": {"deviceClassName": "c"}, "taint": RULE["taint"]}
DERIVING = requesting(exactly={"deviceClassName": "c", "derivedAttributes": [{"name": "a.io/b", "expression": "1"}]})
DERIVING["devices"]["constraints"] = [{"matchAttribute": "a.io/b"}]


@pytest.mark.parametrize(
    ("first", "then", "path", "spec", "field"),
    [
        (34, 35, f"{DRA}/v1alpha3/devicetaintrules", BY_CLASS, "deviceClassName"),
        (37, 34, f"{DRA}/v1/resourceslices", publishing() | {"skipNodeOperations": ["*"]}, "skipNodeOperations"),
        (37, 34, in_default("v1", "resourceclaims"), DERIVING, "derivedAttributes"),
        (36, 37, f"{DRA}/v1/resourceslices", publishing(nodeAllocatableResourceMappings={"cpu": {}}), "Mappings"),
    ],
)
@in_loop
async def test_under_another_release_a_stored_object_keeps_its_fields(first, then, path, spec, field, tmp_path):
    async with serving(
        configuration=configure(RELEASES[first], "AllAlpha=true,AllBeta=true", "api/all"), data=tmp_path
    ) as api:
        stored = await api.create(path, "a", spec=spec)
    async with serving(configuration=configure(RELEASES[then], "", "api/all"), data=tmp_path) as api:
        reply = await api.patch(f"{path}/a", {"metadata": {"labels": {"a": "b"}}})
        assert (reply.body["spec"], reply.warnings) == (stored["spec"], [])
        assert (await api.ok("PUT", f"{path}/a", reply.body))["spec"] == stored["spec"]
        refused = await api.send("POST", f"{path}?fieldValidation=Strict", {"metadata": {"name": "b"}, "spec": spec})
        assert field in str(stored["spec"])
        assert f'{field}"' in refused.body["message"]


@pytest.mark.parametrize(
    ("version", "field", "releases"),
    [
        (f"{DRA}/v1", "derivedAttributes", [37, 38]),
        (f"{DRA}/v1beta1", "derivedAttributes", [37]),
        (f"{DRA}/v1beta1", "nodeAllocatableResourceMappings", [36]),
        (f"{DRA}/v1", "nodeAllocatableResources", [37, 38]),
        (f"{DRA}/v1", "extendedResourceRequest", [38]),
        (f"{DRA}/v1", "taints", [34, 35, 36, 37, 38]),
        (f"{DRA}/v1alpha3", "deviceClassName", [34]),
        ("/api/v1", "declaredFeatures", [35, 36, 37, 38]),
        ("/api/v1", "nodeAllocatableResourceClaimStatuses", [36, 37]),
        ("/api/v1", "extraNodeAllocatableResources", [38]),
    ],
)
@in_loop
async def test_openapi_has_the_fields_of_the_release_alone(version, field, releases):
    for release in range(34, 39):
        async with serving(configuration=configure(RELEASES[release], "", "api/all")) as api:
            schemas = at((await api.send("GET", f"/openapi/v3{version}")).body, "components.schemas") or {}
        assert any(field in each.get("properties", ()) for each in schemas.values()) == (release in releases), release
