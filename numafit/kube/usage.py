"""What a pod or a node really uses, as against what it requests."""

from msgspec import Struct

MEAN_SECONDS = 1200


class Usage(Struct, frozen=True, gc=False):
    """Mean use over the last `seconds`, which grow to 20 minutes as the agent runs."""

    cpus: float
    memory_bytes: int  # the working set
    seconds: float
    idle_seconds: float = 0.0  # how long it has been seen to use next to no CPU, without a break
