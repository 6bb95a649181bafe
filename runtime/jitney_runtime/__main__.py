"""A pod's entry point: `python -m jitney_runtime`, set up by JITNEY_ variables."""

import os
from pathlib import Path

from jitney_runtime.engine_process import EngineProcess


def main() -> None:
    # The engine spends seconds importing torch, so it starts before the server's own imports.
    process = EngineProcess()

    from jitney_runtime import tuning_file
    from jitney_runtime.errors import FatalError
    from jitney_runtime.server.lifecycle import leave, serve
    from jitney_runtime.service import Service
    from jitney_runtime.settings import pod_settings

    async def steer(service: Service) -> None:
        if path := os.environ.get("JITNEY_TUNING_FILE"):
            await tuning_file.follow(Path(path), service.tune)

    try:
        settings = pod_settings(os.environ)
    except FatalError as error:
        leave(process, error)
    serve(settings, process, steer)


if __name__ == "__main__":
    main()
