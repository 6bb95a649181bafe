"""`in_cluster.py FOLDER`: the operator, with FOLDER in place of the service account's mount."""

import sys
from datetime import timedelta

from kubernetes.aio.config import incluster_config as for_requests
from kubernetes.config import incluster_config as for_watches

from jitney_operator.__main__ import main


class EagerLoader(for_requests.InClusterConfigLoader):
    """Rereads the token for each request, where the library waits a minute."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self._token_refresh_period = timedelta()


if __name__ == "__main__":
    for_requests.InClusterConfigLoader = EagerLoader
    for library in (for_requests, for_watches):
        library.SERVICE_TOKEN_FILENAME = f"{sys.argv[1]}/token"
        library.SERVICE_CERT_FILENAME = f"{sys.argv[1]}/ca.crt"
    main()
