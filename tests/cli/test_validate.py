import json

import pytest
import yaml
from typer.testing import CliRunner

from jitney.main import app

MODEL = """\
apiVersion: jitney.dev/v1alpha1
kind: BatchedModel
metadata: {name: chat}
spec:
  model: {uri: hf://org/name}
"""
SECRET = "apiVersion: v1\nkind: Secret\nmetadata: {name: hub}\n"


@pytest.fixture
def validate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(content):
        (tmp_path / "m.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        result = CliRunner().invoke(app, ["validate", "m.yaml"], catch_exceptions=False)
        return result.exit_code, result.output.strip()

    return run


@pytest.mark.parametrize(
    "content",
    [
        MODEL,
        f"---\n{SECRET}---\n# nothing\n---\n{MODEL}---\n",
        MODEL.replace("\n", "\r\n").encode("utf-8-sig"),
        MODEL.encode("utf-16"),
        json.dumps(yaml.safe_load(MODEL), indent="\t"),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [yaml.safe_load(MODEL)]}),
    ],
    ids=["plain", "among others", "notepad", "powershell", "json with tabs", "list"],
)
def test_a_model_is_found_however_the_file_was_saved(validate, content):
    assert validate(content) == (0, "m.yaml: chat is valid")


def test_every_problem_is_reported_with_the_line_of_its_model(validate):
    code, output = validate(f"{MODEL}---\n{MODEL}  scheduler: fast\n  scaling: {{minReplicas: 0}}\n")
    assert code == 1
    assert [line.split(": ")[:2] for line in output.splitlines()] == [
        ["m.yaml", "chat is valid"],
        ["m.yaml:7", "spec.scheduler"],
        ["m.yaml:7", "spec.scaling.minReplicas"],
    ]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "no BatchedModel in m.yaml"),
        (SECRET, "no BatchedModel in m.yaml"),
        (MODEL.replace("  model", "\tmodel"), "is not valid YAML at line 5"),
        (
            MODEL.replace("BatchedModel", "BatchModel"),
            "kind: 'BatchModel' is not known; write 'BatchedModel'",
        ),
        (MODEL.replace("jitney.dev/v1alpha1", "v1"), "write 'jitney.dev/v1alpha1'"),
        (MODEL.replace("kind: BatchedModel\n", ""), "add `kind: BatchedModel`"),
        ("just words", "is not an object"),
        (f"# caf\xe9\n{MODEL}".encode("latin-1"), "UTF-8"),
    ],
)
def test_a_file_that_holds_no_good_model_fails_with_the_cause(validate, content, said):
    code, output = validate(content)
    assert code == 1
    assert said in output


def test_a_missing_file_is_named(tmp_path):
    result = CliRunner().invoke(app, ["validate", str(tmp_path / "absent.yaml")])
    assert result.exit_code == 1
    assert "absent.yaml: cannot be read" in result.output
