"""Child processes that cannot outlive their parent, even one that is killed."""

import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

# The child's standard input is a pipe that only the parent holds. A watcher in the child's process group
# blocks on it, and kills the whole group when it closes, which the kernel does however the parent ends.
_TETHER = """
exec 3<&0 </dev/null
(trap '' HUP INT TERM; read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 &
exec "$@" 3<&-
"""


class Process:
    """A command and all that it starts, in a process group that a terminal's Ctrl-C does not reach."""

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.log = log
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, "tether", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    def exit_code(self) -> int | None:
        """The code as a shell reports it (128 + N after signal N), or None while the command runs."""
        code = self._child.poll()
        return code if code is None or code >= 0 else 128 - code

    def terminate(self) -> None:
        """Send SIGTERM to the command alone, as a container runtime does."""
        self._child.terminate()

    def kill(self) -> None:
        """End the command and everything that it started."""
        assert self._child.stdin is not None
        self._child.stdin.close()
        self._child.kill()
        self._child.wait()


def log_tail(log: Path, lines: int = 40) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-lines:])


def free_ports(count: int) -> list[int]:
    # All are held at once so that they differ.
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports
