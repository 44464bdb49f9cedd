import pytest

from support.cluster import Cluster


@pytest.fixture
def cluster(tmp_path_factory):
    """An untuned server with no workers."""
    with Cluster(tmp_path_factory.mktemp("cluster"), untuned=True) as running_cluster:
        yield running_cluster
