"""Runs one container: start, probe, restart with back-off, stop."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from dev.node.api import Json
from dev.node.environment import Launch
from dev.node.probes import Prober, exit_of
from dev.node.sources import PodSpecError
from dev.process import Process, log_tail

# The kubelet's: the first restart is immediate, and ten good minutes forgive the past.
BACK_OFF_SECONDS = (0, 10, 20, 40, 80, 160, 300)
FORGIVEN_AFTER_SECONDS = 600


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@dataclass(frozen=True)
class Sandbox:
    """What a container needs of its pod."""

    address: str
    logs: Path
    grace_seconds: float
    launch: Callable[[Json], Awaitable[Launch]]
    changed: Callable[[], None]


class Container:
    def __init__(self, spec: Json, restart_policy: str, sandbox: Sandbox) -> None:
        self.spec = spec
        self.name: str = spec["name"]
        self.state: Json = {"waiting": {"reason": "ContainerCreating"}}
        self.started = asyncio.Event()
        self.ready = False
        self._restart_policy = restart_policy
        self._sandbox = sandbox
        self._last_state: Json = {}
        self.runs = 0
        self._running: tuple[Process, Prober] | None = None
        self._stopping = False
        self._task: asyncio.Task[None] | None = None

    @property
    def succeeded(self) -> bool:
        return bool(self.state.get("terminated", {}).get("exitCode") == 0)

    def status(self) -> Json:
        return {
            "name": self.name,
            "image": self.spec["image"],
            "imageID": "",
            "state": self.state,
            "lastState": self._last_state,
            "ready": self.ready,
            "started": self.started.is_set(),
            "restartCount": max(self.runs - 1, 0),
        }

    def log(self, previous: bool = False) -> Path:
        # While a container backs off, its last run is both the current and the previous one.
        run = self.runs - (previous and "waiting" not in self.state)
        return self._sandbox.logs / f"{self.name}.{run}.log"

    def wait_because(self, reason: str, message: str) -> None:
        self.state = {"waiting": {"reason": reason, "message": message}}
        self._sandbox.changed()

    def start(self) -> None:
        self._task = asyncio.create_task(self._keep_running())

    async def finished(self) -> None:
        """Wait until the container has ended and is not to be restarted."""
        if self._task:
            await asyncio.shield(self._task)

    async def stop(self, grace_seconds: float) -> None:
        self._stopping = True
        if self._running:
            await self._end(*self._running, grace_seconds)
            await self.finished()
        elif self._task:
            self._task.cancel()

    async def _keep_running(self) -> None:
        failures = 0
        while True:
            began = time.monotonic()
            await self._run_once()
            restarts = {"Always": True, "OnFailure": not self.succeeded, "Never": False}[self._restart_policy]
            if self._stopping or not restarts:
                return
            failures = 0 if time.monotonic() - began > FORGIVEN_AFTER_SECONDS else failures
            self._last_state = self.state
            if delay := BACK_OFF_SECONDS[min(failures, len(BACK_OFF_SECONDS) - 1)]:
                self.wait_because(
                    "CrashLoopBackOff", f"back-off {delay}s restarting failed container={self.name}"
                )
                await asyncio.sleep(delay)
            failures += 1

    async def _run_once(self) -> None:
        process, prober = self._running = await self._spawn()
        self.state = {"running": {"startedAt": (started_at := timestamp())}}
        self._sandbox.changed()
        probing = asyncio.create_task(self._probe(process, prober))
        try:
            code = await exit_of(process)
        finally:
            probing.cancel()
            process.kill()
            self._running = None
        ended = {"exitCode": code, "reason": "Error" if code else "Completed"}
        if code and self.spec["terminationMessagePolicy"] == "FallbackToLogsOnError":
            ended["message"] = log_tail(process.log, lines=80)[-2048:]
        self.state = {"terminated": {**ended, "startedAt": started_at, "finishedAt": timestamp()}}
        self.started.clear()
        self._set_ready(False)

    async def _spawn(self) -> tuple[Process, Prober]:
        while True:
            try:
                launch = await self._sandbox.launch(self.spec)
                log = self._sandbox.logs / f"{self.name}.{self.runs + 1}.log"
                process = Process(launch.command, log, launch.env, launch.cwd)
            except (OSError, PodSpecError) as error:
                self.wait_because("CreateContainerConfigError", str(error))
                await asyncio.sleep(1)
            else:
                self.runs += 1
                return process, Prober(self._sandbox.address, self.spec, launch)

    async def _probe(self, process: Process, prober: Prober) -> None:
        startup = self.spec.get("startupProbe")
        if startup and not await anext(prober.verdicts(startup)):
            await self._end(process, prober, self._sandbox.grace_seconds)
            return
        self.started.set()
        self._set_ready("readinessProbe" not in self.spec)
        await asyncio.gather(self._follow_readiness(prober), self._follow_liveness(process, prober))

    async def _follow_readiness(self, prober: Prober) -> None:
        if probe := self.spec.get("readinessProbe"):
            async for ready in prober.verdicts(probe):
                self._set_ready(ready)

    async def _follow_liveness(self, process: Process, prober: Prober) -> None:
        if probe := self.spec.get("livenessProbe"):
            async for alive in prober.verdicts(probe):
                if not alive and not self._stopping:
                    await self._end(process, prober, self._sandbox.grace_seconds)

    async def _end(self, process: Process, prober: Prober, grace_seconds: float) -> None:
        deadline = time.monotonic() + grace_seconds
        if hook := self.spec.get("lifecycle", {}).get("preStop"):
            await prober.act(hook, grace_seconds)
        process.terminate()
        with suppress(TimeoutError):
            # The kubelet gives SIGTERM two seconds even when the hook has used up the grace period.
            await asyncio.wait_for(exit_of(process), max(deadline - time.monotonic(), 2))
        process.kill()

    def _set_ready(self, ready: bool) -> None:
        self.ready = ready
        self._sandbox.changed()
