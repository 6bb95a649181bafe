"""The stand-in node under a real control plane: the end-to-end tests are only as true as it is."""

import httpx
import pytest

from dev.cluster import Cluster
from dev.control_plane import CommandError
from dev.waiting import wait_for

POD_IP = {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), gpus=2) as cluster:
        yield cluster


def core(kind, name, labels=None, **body):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": labels or {}}, **body}


def shell(script, name="main", **fields):
    return {"name": name, "image": "any", "command": ["sh", "-c", script], **fields}


def pod(name, *containers, labels=None, **spec):
    return core("Pod", name, labels, spec={"containers": containers, **spec})


def mount(name, path):
    return {"volumeMounts": [{"name": name, "mountPath": path}]}


def status(cluster, name):
    return cluster.get("pod", name)["status"]


def main_status(cluster, name):
    return status(cluster, name).get("containerStatuses", [{"state": {}, "restartCount": 0}])[0]


def wait_ready(cluster, name, ready=True):
    cluster.kubectl("wait", f"pod/{name}", f"--for=condition=Ready={ready}", "--timeout=120s")


def output_of(cluster, container, name, **spec):
    cluster.apply(pod(name, container, restartPolicy="Never", **spec))
    wait_for(lambda: status(cluster, name)["phase"] in ("Succeeded", "Failed"), f"{name} to end")
    return cluster.kubectl("logs", name)


def test_the_environment_comes_from_the_spec_alone(cluster):
    cluster.apply(
        core("Secret", "keys", stringData={"TOKEN": "s3"}), core("ConfigMap", "map", data={"k": "v"})
    )
    env = [
        POD_IP,
        {"name": "URL", "value": "http://$(IP)/$(TOKEN)"},
        {"name": "K", "valueFrom": {"configMapKeyRef": {"name": "map", "key": "k"}}},
        {"name": "NO", "valueFrom": {"secretKeyRef": {"name": "none", "key": "k", "optional": True}}},
    ]
    container = shell("env", env=env, envFrom=[{"secretRef": {"name": "keys"}}])

    lines = output_of(cluster, container, "env", automountServiceAccountToken=False).splitlines()

    seen = dict(line.split("=", 1) for line in lines)
    assert seen["URL"] == f"http://{status(cluster, 'env')['podIP']}/s3"
    assert seen["K"] == "v"
    assert seen.keys() - {"PWD", "SHLVL", "_"} == {"HOME", "HOSTNAME", "IP", "K", "PATH", "TOKEN", "URL"}


def test_a_pod_has_its_service_accounts_rights_and_no_more(cluster):
    cluster.apply(core("ServiceAccount", "humble"))
    script = "kubectl auth whoami; kubectl get secrets"
    output = output_of(cluster, shell(script), "whoami", serviceAccountName="humble")
    assert "system:serviceaccount:default:humble" in output
    assert "Forbidden" in output


def test_a_claim_is_its_volumes_host_path(cluster, tmp_path):
    (tmp_path / "file").write_text("weights")
    shared = {"accessModes": ["ReadOnlyMany"], "storageClassName": ""}
    size = {"storage": "1Gi"}
    cluster.apply(
        core("PersistentVolume", "v", spec={**shared, "capacity": size, "hostPath": {"path": str(tmp_path)}}),
        core("PersistentVolumeClaim", "c", spec={**shared, "resources": {"requests": size}}),
    )
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}]
    assert (
        output_of(cluster, shell("cat /in/file", **mount("v", "/in")), "claim", volumes=volumes) == "weights"
    )


def test_an_annotation_refreshes_a_mounted_config_map(cluster):
    probe = {"exec": {"command": ["grep", "new", "/config/k"]}, "periodSeconds": 1}
    container = shell("sleep 600", readinessProbe=probe, **mount("v", "/config"))
    cluster.apply(pod("live", container, volumes=[{"name": "v", "configMap": {"name": "live"}}]))
    wait_for(lambda: '"live" not found' in str(main_status(cluster, "live")), "the missing volume")
    cluster.apply(core("ConfigMap", "live", data={"k": "old"}))
    wait_for(lambda: status(cluster, "live")["phase"] == "Running", "the start")
    assert not main_status(cluster, "live")["ready"]

    cluster.apply(core("ConfigMap", "live", data={"k": "new"}))
    cluster.kubectl("annotate", "pod/live", "version=2")

    wait_for(lambda: main_status(cluster, "live")["ready"], "the refresh", timeout=45)


def test_a_crashing_container_backs_off_with_its_last_words(cluster):
    container = shell("echo no such model; exit 3", terminationMessagePolicy="FallbackToLogsOnError")
    cluster.apply(pod("crash", container))

    seen = wait_for(
        lambda: "CrashLoopBackOff" in str(now := main_status(cluster, "crash")) and now, "back-off"
    )

    assert seen["restartCount"] >= 1
    assert seen["lastState"]["terminated"].items() >= {"exitCode": 3, "message": "no such model"}.items()
    assert cluster.kubectl("logs", "crash", "--previous") == "no such model\n"


@pytest.mark.parametrize("probe", ["livenessProbe", "startupProbe"])
def test_a_failing_probe_restarts_the_container(cluster, probe):
    closed_port = {"tcpSocket": {"port": 8000}, "periodSeconds": 1, "failureThreshold": 2}
    cluster.apply(pod(probe.lower(), shell("sleep 600", **{probe: closed_port})))
    wait_for(lambda: main_status(cluster, probe.lower())["restartCount"], "a restart")


def test_sidecars_start_first_and_stop_last(cluster, tmp_path):
    def part(name, **fields):
        script = f"trap 'echo {name} stopped >>/out/order; exit' TERM; echo {name} started >>/out/order"
        started = {"exec": {"command": ["grep", f"{name} started", "/out/order"]}, "periodSeconds": 1}
        return shell(
            f"{script}; sleep 600 & wait", name, startupProbe=started, **mount("v", "/out"), **fields
        )

    hook = {"preStop": {"exec": {"command": ["sh", "-c", "echo hook ran >>/out/order"]}}}
    init = [
        shell("echo init ran >>/out/order", "init", **mount("v", "/out")),
        part("side", restartPolicy="Always"),
    ]
    volumes = [{"name": "v", "hostPath": {"path": str(tmp_path)}}]
    cluster.apply(pod("order", part("main", lifecycle=hook), initContainers=init, volumes=volumes))
    wait_ready(cluster, "order")

    cluster.kubectl("delete", "pod/order")

    order = (tmp_path / "order").read_text().splitlines()
    assert order == ["init ran", "side started", "main started", "hook ran", "main stopped", "side stopped"]


def test_a_pod_is_not_ready_while_its_sidecar_is_down(cluster, tmp_path):
    script = "until [ -e /out/die ]; do sleep 0.1; done"
    sidecar = shell(script, "side", restartPolicy="Always", **mount("v", "/out"))
    volumes = [{"name": "v", "hostPath": {"path": str(tmp_path)}}]
    cluster.apply(pod("side", shell("sleep 600"), initContainers=[sidecar], volumes=volumes))
    wait_ready(cluster, "side")

    (tmp_path / "die").touch()

    wait_ready(cluster, "side", False)
    assert main_status(cluster, "side")["ready"]


def test_a_container_that_ignores_sigterm_is_killed_after_its_grace(cluster):
    container = shell("trap '' TERM; echo deaf; sleep 600")
    cluster.apply(pod("deaf", container, terminationGracePeriodSeconds=1))
    wait_ready(cluster, "deaf")
    wait_for(lambda: cluster.kubectl("logs", "deaf"), "the trap")
    cluster.kubectl("delete", "pod/deaf", "--timeout=60s")


def test_only_as_many_gpu_pods_run_as_there_are_gpus(cluster):
    container = shell("sleep 600", resources={"limits": {"nvidia.com/gpu": 1}})
    for name in ("gpu-1", "gpu-2"):
        cluster.apply(pod(name, container))
        wait_ready(cluster, name)

    cluster.apply(pod("gpu-3", container))

    wait_for(
        lambda: "Insufficient nvidia.com/gpu" in str(status(cluster, "gpu-3")), "the scheduler's refusal"
    )
    cluster.kubectl("delete", "pod/gpu-1")
    wait_ready(cluster, "gpu-3")


def test_a_service_follows_its_pods_readiness(cluster, tmp_path):
    server = shell(
        "exec python -m http.server --bind $(IP) --directory /www 8000",
        env=[POD_IP],
        ports=[{"name": "http", "containerPort": 8000}],
        readinessProbe={
            "httpGet": {"path": "/ready", "port": "http"},
            "periodSeconds": 1,
            "failureThreshold": 1,
        },
        **mount("v", "/www"),
    )
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "ready").touch()
        (tmp_path / name / "name").write_text(name)
        volumes = [{"name": "v", "hostPath": {"path": str(tmp_path / name)}}]
        cluster.apply(pod(name, server, labels={"app": "web"}, volumes=volumes))
    ports = [{"port": 9000, "targetPort": "http"}]
    cluster.apply(core("Service", "web", spec={"selector": {"app": "web"}, "ports": ports}))

    def answering():
        with httpx.Client(base_url=cluster.service_url("web", 9000), trust_env=False) as client:
            try:
                return {client.get("/name").text for _ in range(30)}
            except httpx.TransportError:
                return set()

    wait_for(lambda: answering() == {"a", "b"}, "both pods")
    (tmp_path / "a/ready").unlink()
    wait_for(lambda: answering() == {"b"}, "the ready pod alone")


def test_the_node_carries_on_after_an_api_server_restart(cluster):
    cluster.apply(pod("before", shell("sleep 600")))
    wait_ready(cluster, "before")

    cluster.restart_api_server()

    assert output_of(cluster, shell("echo hello"), "after") == "hello\n"
    assert main_status(cluster, "before")["restartCount"] == 0


def test_a_container_with_no_command_says_why_it_cannot_start(cluster):
    cluster.apply(pod("bare", {"name": "main", "image": "any"}))
    wait_for(lambda: "needs a `command`" in str(main_status(cluster, "bare")), "the reason")
    with pytest.raises(CommandError, match="no such log"):
        cluster.kubectl("logs", "bare")
