"""The `device` argument of the public calls. Checking it imports nothing."""

DEVICE_NAMES = ("cpu", "cuda")


class DeviceError(OSError):
    """A GPU is missing, cannot be used, or has given a wrong answer."""


def wants_gpu(device: str) -> bool:
    if not isinstance(device, str) or device not in DEVICE_NAMES:
        raise ValueError(f'device must be "cpu" or "cuda", not {device!r}')
    return device == "cuda"


def require_cpu(device: str, what: str) -> None:
    """Refuse any other device than the CPU, which is all that `what` runs on."""
    if wants_gpu(device):
        raise ValueError(f'{what} has no GPU form; use device="cpu"')
