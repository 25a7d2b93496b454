"""What a process needs to know of the device that it samples on."""


def prepare() -> None:
    """Set this process up for sampling. It may be called any number of times."""


def blocks_at_once() -> int:
    """How many blocks this process should run side by side, each on its own thread."""
    return 1
