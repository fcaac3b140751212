"""Run Facewitness in a subprocess, as users do."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

COMMAND = (sys.executable, "-m", "facewitness")
ENVIRONMENT = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # an installed package has bytecode


@contextmanager
def run_server(**variables: str) -> Iterator[tuple[str, int]]:
    """Yield the server's URL and process id. `variables` are added to its environment."""
    with subprocess.Popen(
        [*COMMAND, "serve"], stdout=subprocess.PIPE, text=True, env=ENVIRONMENT | variables
    ) as server:
        try:
            assert server.stdout
            yield next(word for word in server.stdout.readline().split() if word.startswith("http")), server.pid
        finally:
            server.terminate()
