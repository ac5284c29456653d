import os
import socket
import sys

import pytest

from kubedevice.model.problems import InputError
from kubedevice.wire import traces
from tests.support.command import EXAMPLES, serve_command
from tests.support.manifests import pod
from tests.support.otlp import receiving

HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
PREPARE = "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodePrepareResources"
DICE, POD = "dice.example.com", ("-f", EXAMPLES / "dice-pod.yaml")
CURIOUS = """
    import sys
    from kubedevice import Device, Driver, Edits

    class Dice(Driver):
        name = "dice.example.com"

        def discover(self):
            return [Device("die-0", attributes={"sides": 6})]

        def prepare(self, grant):
            if "opentelemetry" in sys.modules:
                with sys.modules["opentelemetry.trace"].get_tracer("mine").start_as_current_span("roll"):
                    pass
            return Edits(env={"DIE": "6"})

        def unprepare(self, grant):
            if self.node_name and "opentelemetry" in sys.modules:
                raise OSError("the die is stuck")
"""


@pytest.fixture
def receiver():
    with receiving() as receiver:
        yield receiver


@pytest.fixture(autouse=True)
def _no_standard_variables(monkeypatch):
    for name in [each for each in os.environ if each.startswith("OTEL_")]:
        monkeypatch.delenv(name)


def config(shell, endpoint, rate=1_000_000):
    text = f"{HEADER}tracing: {{endpoint: '{endpoint}', samplingRatePerMillion: {rate}}}\n"
    return "--kubelet-config", shell.write("kubelet.yaml", text)


def path_to(receiver, name):
    (span,) = receiver.named(name)
    return [(each.service, each.name) for each in receiver.ancestry(span)]


@pytest.mark.parametrize("flag", ["--driver", "--driver-command"])
def test_one_trace_goes_from_scheduling_into_the_driver(shell, receiver, flag):
    driver = shell.write("curious.py", CURIOUS)
    done = shell(
        "run", flag, driver if flag == "--driver" else serve_command(driver), *POD, *config(shell, receiver.endpoint)
    )
    assert "the die is stuck" in done.stdout, done.stderr
    assert path_to(receiver, "roll") == [
        ("kubedevice", "schedule"),
        ("kubedevice", "start pod"),
        ("kubedevice", PREPARE),
        (DICE, PREPARE),
        (DICE, "prepare"),
        (DICE, "roll"),
    ]
    (prepare,), undo = receiver.named("prepare"), receiver.named("unprepare")[0]
    assert prepare.attributes.pop("kubedevice.claim").startswith("default/gambler-luck")
    assert prepare.attributes == {"kubedevice.driver": DICE, "kubedevice.device": "die-0"}
    assert (undo.trace, prepare.error) == (prepare.trace, "")
    assert "the die is stuck" in undo.error
    assert "the die is stuck" in receiver.named("stop pod")[0].error
    assert receiver.named("schedule")[-1].attributes["k8s.node.name"] == "node-1"


def test_the_device_plugin_api_is_traced_too(shell, receiver):
    file = shell.manifests(pod("old", limits={f"{DICE}/device": "1"}))
    done = shell("run", "--driver", shell.write("d.py", CURIOUS), "-f", file, *config(shell, receiver.endpoint))
    assert receiver.named("prepare"), done.stdout + done.stderr
    allocate = "v1beta1.DevicePlugin/Allocate"
    assert [name for _, name in path_to(receiver, "prepare")] == [
        "schedule",
        "start pod",
        allocate,
        allocate,
        "prepare",
    ]


def test_a_rate_of_zero_holds_for_the_driver_too(shell, receiver):
    done = shell("run", "--driver", EXAMPLES / "dice.py", *POD, *config(shell, receiver.endpoint, 0))
    assert (done.returncode, done.stderr, receiver.spans) == (0, "", [])


def test_check_traces_its_calls_and_skips_what_the_gates_rule_out(shell, receiver):
    flags = config(shell, receiver.endpoint)
    with (shell.directory / flags[1]).open("a") as file:
        file.write("featureGates: {ResourceHealthStatus: false}\n")
    done = shell("check", "--driver", EXAMPLES / "dice.py", "--only", "unprepare-repeatable,health-reopens", *flags)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "the kubelet's config turns ResourceHealthStatus off" in done.stdout
    path = receiver.ancestry(receiver.named("prepare")[0])
    assert [(each.service, each.name) for each in path] == [("kubedevice", PREPARE), (DICE, PREPARE), (DICE, "prepare")]


def test_an_endpoint_that_never_answers_fails_nothing(shell):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"127.0.0.1:{silent.getsockname()[1]}"
        done = shell("run", "--driver", EXAMPLES / "dice.py", *POD, *config(shell, endpoint))
    assert (done.returncode, shell.left_behind()) == (0, [])
    assert f"warning: spans are lost: no OTLP receiver takes them at {endpoint}" in done.stderr


def test_without_tracing_no_process_imports_the_library(shell):
    shell.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    drivers = "--driver-command", serve_command(EXAMPLES / "dice.py"), "--driver", "fake"
    done = shell("run", *drivers, *POD, "--kubelet-config", shell.write("kubelet.yaml", HEADER))
    assert done.returncode == 0
    assert done.stderr.count("kubedevice.system.telemetry.tracing\n") == 3
    assert "opentelemetry" not in done.stderr


@pytest.fixture
def without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    monkeypatch.delitem(sys.modules, "kubedevice.wire.otlp", raising=False)
    monkeypatch.delattr("kubedevice.wire.otlp", raising=False)


def test_a_missing_extra_is_named(without_the_extra):
    with pytest.raises(InputError, match=r"pip install 'kubedevice\[otel\]'"):
        traces.exporting("any", traces.Destination("127.0.0.1:1"))


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({}, "needs the otel extra"),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf"}, "only grpc"),
        ({"OTEL_SDK_DISABLED": "TRUE"}, ""),
        ({"OTEL_TRACES_EXPORTER": "none"}, ""),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, ""),
    ],
)
def test_the_standard_variables_never_stop_a_driver(without_the_extra, caplog, variables, complaint):
    with traces.as_environment_says("any", {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"} | variables):
        assert complaint in caplog.text if complaint else not caplog.text
