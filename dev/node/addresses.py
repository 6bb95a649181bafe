"""Gives pods and Services loopback addresses of their own, so that each can use the ports in its spec."""

import hashlib
from pathlib import Path


def pod_address(uid: str) -> str:
    return _loopback(uid)


def service_address(cluster: Path, namespace: str, name: str) -> str:
    return _loopback(f"{cluster}/{namespace}/{name}")


def _loopback(key: str) -> str:
    # A hash over 16 million addresses lets several clusters share a machine with no registry between them.
    octets = hashlib.sha256(key.encode()).digest()[:3]
    return "127." + ".".join(str(1 + octet % 254) for octet in octets)
