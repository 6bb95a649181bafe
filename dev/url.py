"""Prints the address of a model's Service in the cluster that `make run` started."""

import argparse

from dev.node.addresses import service_address
from dev.programs import LOCAL
from dev.replicas import PORT

CLUSTER = "cluster"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--namespace", "-n", default="default")
    wanted = parser.parse_args()
    address = service_address((LOCAL / CLUSTER).resolve(), wanted.namespace, wanted.name)
    print(f"http://{address}:{PORT}")
