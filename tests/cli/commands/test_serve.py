"""`serve` as an operator meets it: flags, probes, metrics and logs."""

import asyncio
from types import SimpleNamespace

import pytest

from kubedevice.sdk.daemon.probes import Probes
from tests.support.daemon import daemon, dra_flags, register
from tests.support.kubelets import DevicePluginKubelet
from tests.support.node import on_a_node
from tests.support.waiting import eventually

ZERO = "{name: zero, groups: [{count: 3, paths: [{path: /dev/zero}]}]}"
HEAVY = {"kubedevice.cel", "kubedevice.allocator", "kubedevice.apiserver", "rich", "cel_expr_python", "re2"}
HEAVY |= {"kubedevice.model.validation.objects"}
HEAVY |= {"kubedevice.wire.nri", "kubedevice.sdk.api.containers", "kubedevice.sdk.state.nri_guard"}
TELLING = """
import atexit, json, sys
from kubedevice.cli import main
atexit.register(lambda: print(json.dumps({"msg": "modules " + " ".join(sys.modules)})))
main()
"""
TELLS_MODULES = ("-c", TELLING, "serve")


async def modules_at_exit(served):
    served.process.terminate()
    assert await served.process.wait() == 0
    return set((await served.said("modules")).split())


@on_a_node
async def test_probes_and_metrics_follow_a_dra_driver(node):
    node.driver_name = "gpu.example.com"
    async with daemon(node, *await dra_flags(node), "--driver=fake", program=TELLS_MODULES) as served:
        assert await served.get("/healthz") == (200, "ok\n")
        assert (await served.get("/readyz"))[0] == 503
        assert (await served.get("/metrics"))[0] == 200
        await register(node)
        await served.said("serving")
        assert await served.get("/readyz") == (200, "ok\n")

        async with node.dial() as kubelet:
            claims = [node.claim("a", "gpu-0"), node.claim("b", "gpu-1"), node.claim("c", "absent")]
            assert [bool((await kubelet.prepare(each)).error) for each in claims] == [False, False, True]
            await kubelet.unprepare(claims[0])
        metrics = await served.metrics()
        expected = {
            'kubedevice_devices{health="healthy"}': 8,
            'kubedevice_devices{health="unhealthy"}': 0,
            'kubedevice_class_devices{device_class="gpu.example.com",health="healthy"}': 8,
            'kubedevice_class_devices{device_class="gpu.example.com",health="unhealthy"}': 0,
            'kubedevice_claims_held{api="dra"}': 1,
            'kubedevice_registered{plugin="dra"}': 1,
            'kubedevice_operations_total{operation="prepare"}': 3,
            'kubedevice_operation_errors_total{operation="prepare"}': 1,
            'kubedevice_operations_total{operation="unprepare"}': 1,
            'kubedevice_operation_errors_total{operation="unprepare"}': 0,
            'kubedevice_operation_duration_seconds_bucket{le="+Inf",operation="prepare"}': 3,
        }
        assert {name: metrics.get(name) for name in expected} == expected
        assert metrics['kubedevice_operation_duration_seconds_sum{operation="prepare"}'] > 0
        assert not [name for name in metrics if name.startswith("generic")]
        assert not HEAVY & await modules_at_exit(served)


def test_a_lost_socket_fails_both_probes_and_a_refusal_only_readiness(tmp_path):
    probes = Probes()
    (socket := tmp_path / "dra.sock").touch()
    probes.context = SimpleNamespace(sockets=[socket], registered={"dra": False}, obstacles=[])

    def statuses():
        return [probes.pages()[path]().status for path in ("/health", "/healthz", "/readyz")]

    assert statuses() == [200, 200, 503]
    probes.context.registered["dra"] = True
    socket.unlink()
    assert statuses() == [200, 503, 503]


@on_a_node
async def test_it_stands_in_for_generic_device_plugin_without_an_api_server(node):
    variables = {"DOMAIN": "squat.ai", "LISTEN": "127.0.0.1:0"}
    async with daemon(node, "--device", ZERO, program=TELLS_MODULES, listen=None, **variables) as served:
        await served.said("serving squat.ai")
        assert await served.get("/health") == (200, "ok\n")
        assert await served.get("/readyz") == (503, "the kubelet has not registered squat.ai/zero\n")
        metrics = await served.metrics()
        names = ("devices", "allocations_total", "restarts_total")
        assert [metrics[f'generic_device_plugin_{name}{{resource="squat.ai/zero"}}'] for name in names] == [3, 0, 0]
        await eventually(lambda: list(node.paths.device_plugins.glob("*.sock")))
        assert not (HEAVY | {"kubedevice.kube"}) & await modules_at_exit(served)
    assert not list(node.paths.kubelet_dir.rglob("*.sock"))


@on_a_node
async def test_a_warning_about_the_config_is_logged_like_any_other(node):
    async with daemon(node, "--device", "{name: zero, colour: red, groups: [{paths: [{path: /dev/zero}]}]}") as served:
        await served.said("serving")
        assert [each["level"] for each in served.log() if "colour" in each["msg"]] == ["warn"]


@on_a_node
async def test_a_flag_beats_the_environment_which_beats_the_file(node, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(f"domain: file.example\nlog-level: none\nlisten: 127.0.0.1:0\ndevices: [{ZERO}]")
    variables = {"DOMAIN": "variable.example", "LOG_LEVEL": "info"}
    async with daemon(node, "--config", config, "--domain=flag.example", listen=None, **variables) as served:
        await served.said("serving flag.example")
        await served.said("listening on 127.0.0.1:")


@on_a_node
async def test_with_a_driver_nothing_listens_unasked_and_metrics_are_not_loaded(node):
    arguments = "--driver=fake", "--api=device-plugin"
    async with daemon(node, *arguments, program=TELLS_MODULES, listen=None, LISTEN="127.0.0.1:0") as served:
        await served.said("serving")
        assert not {"kubedevice.system.telemetry.metrics", "kubedevice.kube"} & await modules_at_exit(served)
        assert not [each for each in served.log() if each["msg"].startswith("listening")]


@on_a_node
async def test_a_failure_is_the_last_line_of_a_json_log(node):
    async with await asyncio.start_server(lambda *_: None, "127.0.0.1", 0) as other:
        address = f"127.0.0.1:{other.sockets[0].getsockname()[1]}"
        async with daemon(node, "--device", ZERO, listen=address) as served:
            assert await served.process.wait() == 1
            last = served.log()[-1]
    assert (last["level"], last["msg"]) == ("error", f"cannot listen on {address}: Address already in use")


@on_a_node
async def test_a_lasting_refusal_ends_the_process_with_the_kubelets_reason(node):
    async with (
        DevicePluginKubelet(node.paths, refusal="the name is ugly").running(),
        daemon(node, "--device", ZERO) as served,
    ):
        assert await served.process.wait() == 1
        assert "the name is ugly" in served.log()[-1]["msg"]
    assert not list(node.paths.device_plugins.glob("kd-*"))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "no devices"),
        (["--driver=fake"], "set NODE_NAME"),
        (["--driver=fake", "--device", ZERO], "in place of --driver"),
        (["--device", ZERO, "--driver-option=a=b"], "needs --driver"),
        (["--device", ZERO, "--listen=8080"], "is not an address"),
        (["--device", ZERO, "--log-level=loud"], "'loud' is not one of"),
        (["--device", "{name: zero, groups: 3}"], "--device #1:1"),
    ],
)
@on_a_node
async def test_bad_usage_starts_nothing(node, arguments, complaint):
    async with daemon(node, *arguments) as served:
        assert await served.process.wait() == 2
        assert complaint in served.output.read_text()
    assert not list(node.paths.kubelet_dir.iterdir())
