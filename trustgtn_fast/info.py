"""Show versions, and which backends work here."""

import argparse
import platform

from trustgtn_fast import __version__, cli


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(given: argparse.Namespace) -> None:
    from importlib.metadata import PackageNotFoundError, version

    import torch

    from trustgtn_fast.hardware import choose_device
    from trustgtn_fast.ops import backends

    print(f"trustgtn_fast {__version__}, Python {platform.python_version()}, {platform.platform()}")
    for package in "torch", "triton", "numpy", "pyarrow":
        try:
            print(package, version(package))
        except PackageNotFoundError:
            print(package, "is not installed")
    print("\nBackends\n  reference  works: plain PyTorch")
    for name in backends.NAMES[1:]:
        try:
            print(f"  {name:9}  works: {backends.status(name)}")
        except RuntimeError as error:
            print(f"  {name:9}  does not work: {error}")
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        gpu = torch.device("cuda", index)
        print(f"\n{gpu}, {torch.cuda.get_device_name(gpu)}")
        try:
            backends.check_cuda(gpu)
            print("  every kernel of the cuda backend agrees with its definition")
        except RuntimeError as error:
            print(f"  `auto` avoids the cuda backend: {error}")
    device = choose_device(None, "reference")
    print(f"\nBy default, training runs on {device} with {backends.choose('auto', device)}.")


if __name__ == "__main__":
    cli.run_as_module("info")
