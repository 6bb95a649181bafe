"""The control loop, on a handler that sleeps like a GPU: real replicas on two cores add no capacity."""

import itertools
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from dev.replicas import PORT, holds, metrics_of
from dev.waiting import wait_for
from tests.e2e.models import pods, restarts, sleeping_model, wait_until_serving


@contextmanager
def load(cluster, name, *, every, burst=1):
    """Send requests on a schedule whatever becomes of the earlier ones, and check each answer at the end."""
    url = f"{cluster.service_url(name, PORT)}/v2/models/{name}/infer"
    # A connection for each request, so that a new replica gets its share.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    done, numbers, answers = threading.Event(), itertools.count(), []

    def infer(number):
        inputs = [{"name": "x", "shape": [1, 1], "datatype": "FP32", "data": [number]}]
        return client.post(url, json={"inputs": inputs}).raise_for_status().json()["outputs"][0]["data"]

    def send():
        while not done.wait(every):
            answers.extend(pool.submit(infer, next(numbers)) for _ in range(burst))

    with httpx.Client(limits=limits, timeout=120, trust_env=False) as client, ThreadPoolExecutor(400) as pool:
        sender = pool.submit(send)
        try:
            yield
        finally:
            done.set()
            sender.result()
    assert [answer.result() for answer in answers] == [[2 * number] for number in range(len(answers))]


def reasons(cluster, name):
    events = cluster.get(
        "events", f"--field-selector=involvedObject.kind=BatchedModel,involvedObject.name={name}"
    )
    return {event["reason"] for event in events.get("items", [])}


def test_load_adds_a_replica_and_quiet_removes_it(cluster):
    def served_by_each():
        ready = [pod for pod in pods(cluster, "busy") if holds(pod, "Ready")]
        return [metrics_of(pod)["jitney_requests_total:ok"] for pod in ready]

    # Two rows take 70 ms, so one replica serves 28 requests a second and two serve the 40 that are sent.
    spec = {"batching": {"maxBatchSize": 2}, "objective": {"latency": "1s"}, "scaling": {"maxReplicas": 2}}
    with sleeping_model(cluster, "busy", **spec):
        wait_until_serving(cluster, "busy")
        assert len(pods(cluster, "busy")) == 1

        with load(cluster, "busy", every=1 / 40):
            wait_for(
                lambda: len(served := served_by_each()) == 2 and all(served), "two replicas at work", every=1
            )
        assert "ScaledUp" in reasons(cluster, "busy")

        wait_for(lambda: len(pods(cluster, "busy")) == 1, "the replica to be removed", every=1)
        assert "ScaledDown" in reasons(cluster, "busy")
        assert cluster.get("bm", "busy")["metadata"]["generation"] == 1


def test_the_delay_in_force_changes_with_no_restart(cluster):
    def delay():
        return metrics_of(pod)["jitney_batch_window_seconds"]

    with sleeping_model(cluster, "bursty", batching={"maxBatchSize": 16}, objective={"latency": "2s"}):
        wait_until_serving(cluster, "bursty")
        (pod,) = pods(cluster, "bursty")
        assert delay() == 0

        # With no delay, the first request of each burst runs alone while the others wait for it.
        with load(cluster, "bursty", every=0.4, burst=6):
            wait_for(delay, "the operator to hold requests for their burst", every=1)
        assert "DelayRaised" in reasons(cluster, "bursty")

        pinned = {"spec": {"batching": {"adaptive": False, "maxQueueDelay": "333ms"}}}
        cluster.kubectl("patch", "bm/bursty", "--type=merge", f"--patch={json.dumps(pinned)}")
        wait_for(lambda: delay() == pytest.approx(0.333), "the pinned delay")

        (now,) = pods(cluster, "bursty")
        assert now["metadata"]["uid"] == pod["metadata"]["uid"]
        assert restarts(now) == 0
