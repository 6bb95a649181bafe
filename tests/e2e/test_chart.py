"""The chart's life cycle. These need only an API server, and one of their own, as they change the CRD."""

import json
import shutil

import pytest
import yaml

from dev.control_plane import ControlPlane
from dev.node.environment import expand
from dev.programs import ROOT
from dev.release import CHART

CRD = "crd/batchedmodels.jitney.dev"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("chart")) as plane:
        yield plane


def test_upgrade_brings_the_crd_along_and_uninstall_keeps_it_and_the_models(plane, tmp_path):
    def columns():
        return json.loads(plane.kubectl("get", CRD, "-ojson"))["spec"]["versions"][0][
            "additionalPrinterColumns"
        ]

    older = shutil.copytree(CHART, tmp_path / "older")
    crd = yaml.safe_load((CHART / "files/batchedmodels.yaml").read_text())
    added = crd["spec"]["versions"][0]["additionalPrinterColumns"].pop()
    (older / "files/batchedmodels.yaml").write_text(yaml.safe_dump(crd))
    plane.helm("install", "jitney", older)
    plane.kubectl("wait", CRD, "--for=condition=Established")
    plane.kubectl("apply", "--filename", ROOT / "examples/model.yaml")
    assert added not in columns()

    plane.helm("upgrade", "jitney", CHART)
    assert added in columns()

    plane.helm("uninstall", "jitney")
    assert not plane.kubectl("get", "deployments", "-oname")
    assert "deletionTimestamp" not in plane.kubectl("get", CRD, "-ojsonpath={.metadata}")
    assert plane.kubectl("get", "bm", "-oname") == "batchedmodel.jitney.dev/chat\n"

    plane.helm("install", "jitney", CHART)


def rendered(plane, kind, *options):
    manifests = yaml.safe_load_all(plane.helm("template", "jitney", CHART, *options))
    return next(manifest for manifest in manifests if manifest["kind"] == kind)


def test_the_template_leaves_the_generated_crd_as_it_is(plane):
    (generated,) = (ROOT / "crds").glob("*.yaml")
    assert (
        rendered(plane, "CustomResourceDefinition")["spec"] == yaml.safe_load(generated.read_text())["spec"]
    )


def test_the_operators_pod_passes_the_restricted_security_level(plane):
    plane.kubectl("create", "namespace", "restricted")
    plane.kubectl("label", "namespace", "restricted", "pod-security.kubernetes.io/enforce=restricted")
    spec = rendered(plane, "Deployment")["spec"]["template"]["spec"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "operator"}, "spec": spec}
    assert "created" in plane.kubectl(
        "create", "--namespace=restricted", "--filename=-", stdin=json.dumps(pod)
    )


def test_a_variable_in_the_runtimes_environment_is_left_for_its_own_pod_to_expand(plane):
    env = [{"name": "URL", "value": "http://$(JITNEY_RUNTIME_IMAGE)"}]
    deployment = rendered(plane, "Deployment", f"--set-json=runtime.env={json.dumps(env)}")
    written = {
        each["name"]: each["value"] for each in deployment["spec"]["template"]["spec"]["containers"][0]["env"]
    }
    assert json.loads(expand(written["JITNEY_RUNTIME_ENV"], written)) == env
