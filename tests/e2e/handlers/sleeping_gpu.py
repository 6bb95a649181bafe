import time


class Doubler:
    """Costs what a GPU does, much for a batch and little for a row, and leaves the CPU free as one does."""

    def load(self, folder, device):
        pass

    def predict(self, requests):
        time.sleep(0.05 + 0.01 * sum(len(request["x"]) for request in requests))
        return [{"y": request["x"] * 2} for request in requests]
