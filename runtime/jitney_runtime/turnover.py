"""Asks clients to reconnect now and then, since a Service balances connections and not requests."""

SECONDS_PER_CONNECTION = 10.0


class Turnover:
    """Closes a connection for every ten seconds that clients have waited, so a slow replica sheds most."""

    def __init__(self) -> None:
        self._waited = 0.0

    def is_due(self, waited: float) -> bool:
        self._waited += waited
        if self._waited < SECONDS_PER_CONNECTION:
            return False
        self._waited = 0.0
        return True
