"""What each step does, for both peers."""

import os


def run_true() -> int:
    """Returns 1 if /bin/true succeeded. This is Python's cheapest way to spawn."""
    _, status = os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)
    return int(status == 0)
