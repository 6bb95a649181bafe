import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from jitney_runtime.errors import FatalError
from jitney_runtime.sources import Source, fetch
from tests.runtime.server.harness import Server

COMMIT = "c" * 40
FILES = {
    "config.json": b'{"architectures": ["ResNetForImageClassification"]}',
    "model.safetensors": b"weights",
    "1_Pooling/config.json": b"{}",
    "pytorch_model.bin": b"a pickle",
    "onnx/model.safetensors": b"another copy",
    "modeling.py": b"code",
}


class Hub(BaseHTTPRequestHandler):
    """The hub's API for one repository, or its way of refusing."""

    def do_GET(self):
        status, code = self.server.refusal or (200, None)
        if "/resolve/" in self.path:
            body = FILES[self.path.partition(f"{COMMIT}/")[2]]
        elif "/tree/" in self.path:
            listing = [
                {"type": "file", "path": p, "size": len(c), "oid": p[0] * 40} for p, c in FILES.items()
            ]
            body = json.dumps(listing).encode()
        else:
            body = json.dumps({"id": "org/net", "sha": COMMIT}).encode()
        self.send_response(status)
        headers = {
            "Content-Length": len(body),
            "ETag": hashlib.sha1(body).hexdigest(),
            "X-Repo-Commit": COMMIT,
        }
        for name, value in (headers | ({"X-Error-Code": code} if code else {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.refusal = None
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield hub
        hub.shutdown()


def outcome(hub, folder):
    env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_OFFLINE": "0"}
    env |= {"HF_HOME": str(folder), "HF_HUB_CACHE": str(folder / "hub"), "HF_TOKEN": ""}
    with Server.pod(folder, {"model": {"uri": "hf://org/net"}}, **env) as server:
        return server.last_words()


def test_only_the_needed_files_are_downloaded_and_they_serve_when_the_hub_is_down(hub, tmp_path):
    # Naming the architecture shows that the server got as far as reading the files.
    assert "ResNetForImageClassification" in outcome(hub, tmp_path)
    snapshot = tmp_path / "hub/models--org--net/snapshots" / COMMIT
    downloaded = {str(path.relative_to(snapshot)) for path in snapshot.rglob("*.*")}
    assert downloaded == {"config.json", "model.safetensors", "1_Pooling/config.json"}
    hub.refusal = (503, None)
    assert "ResNetForImageClassification" in outcome(hub, tmp_path)


@pytest.mark.parametrize(
    ("refusal", "reason"),
    [
        ((404, "RepoNotFound"), "ModelNotFound"),
        ((403, "GatedRepo"), "ModelGated"),
        ((503, None), "LoadFailed"),
    ],
)
def test_a_refusal_of_the_hub_has_its_own_reason(hub, tmp_path, refusal, reason):
    hub.refusal = refusal
    assert outcome(hub, tmp_path).startswith(f"jitney: {reason}: hf://org/net ")


def test_a_folders_revision_follows_its_files(tmp_path):
    def revision():
        return fetch(Source(f"file://{tmp_path}")).revision

    (tmp_path / "model.safetensors").write_text("one")
    first = revision()
    assert revision() == first
    (tmp_path / "model.safetensors").write_text("other")
    assert revision() != first


def test_pickled_weights_are_refused(tmp_path):
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(FatalError, match=r"UnsupportedModel: .*safetensors"):
        fetch(Source(f"file://{tmp_path}"))
