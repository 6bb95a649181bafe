"""Writes a kubeconfig for one identity."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self


@dataclass(frozen=True)
class Credentials:
    server: str
    authority: Path
    token: str
    namespace: str = "default"

    def write(self, path: Path) -> None:
        cluster = {"server": self.server, "certificate-authority": str(self.authority)}
        context = {"cluster": "local", "user": "local", "namespace": self.namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": {"token": self.token}}],
            "contexts": [{"name": "local", "context": context}],
            "current-context": "local",
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file that `write` made."""
        config = json.loads(path.read_text())
        cluster = config["clusters"][0]["cluster"]
        return cls(
            cluster["server"],
            Path(cluster["certificate-authority"]),
            config["users"][0]["user"]["token"],
            config["contexts"][0]["context"]["namespace"],
        )
