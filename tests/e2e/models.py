"""What the end-to-end tests do with a model, all of it through kubectl and the model's Service."""

import itertools
from contextlib import contextmanager

import openai

from dev.replicas import PORT, pods_of
from dev.sleeping import sending


@contextmanager
def load(cluster, name, *, every, burst=1):
    """Send requests on a schedule, and check each answer at the end."""
    with sending(cluster, name, itertools.cycle([0] * (burst - 1) + [every])) as answers:
        yield
    assert {answer.outcome for answer in answers} == {"ok"}


def client_of(cluster, name):
    return openai.OpenAI(
        base_url=f"{cluster.service_url(name, PORT)}/v1",
        api_key="unused",
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False),
    )


def pods(cluster, name):
    return pods_of(cluster, cluster.get("bm", name))


def restarts(pod):
    statuses = pod["status"]["containerStatuses"] + pod["status"].get("initContainerStatuses", [])
    return sum(status["restartCount"] for status in statuses)
