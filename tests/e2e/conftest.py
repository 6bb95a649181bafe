import pytest

from dev import release
from dev.cluster import Cluster


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """The local cluster with the chart installed. Each pod's logs stay in its folder, under `pods`."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        release.install(cluster, scale_down_after="5s")
        yield cluster
