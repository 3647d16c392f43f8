"""Which nvcc builds the `cuda` extension, and for which GPUs. docs/install.md gives the rules."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

OLDEST_NVCC = (12, 8)  # up to 12.6, nvcc cannot compile the kernels' template lambdas
OLDEST_GPU = 75  # compute capability 7.5, as of a T4

# Every driver for CUDA 13 or later runs what 13.0 compiles. The packages do not pin each other.
DOWNLOADED_NVCC = (13, 0)
PACKAGES = [
    f"nvidia-{name}=={DOWNLOADED_NVCC[0]}.{DOWNLOADED_NVCC[1]}.*"
    for name in ("cuda-nvcc", "cuda-runtime", "cuda-cccl", "cuda-crt", "nvvm")
]


class NotBuilt(Exception):
    """Its text is the reason, which `trustgtn info` shows."""


class Driver(NamedTuple):
    cuda: tuple[int, int]  # the newest version of CUDA that it supports
    gpus: list[int]  # compute capabilities: 90 stands for 9.0


class Toolchain(NamedTuple):
    nvcc: Path
    architectures: str  # as CMake takes them; empty for the broad list of csrc/cuda/CMakeLists.txt


def switch() -> str:
    """TRUSTGTN_CUDA: "1" insists on the extension, "0" leaves it out, and "" decides here."""
    value = os.environ.get("TRUSTGTN_CUDA", "")
    if value not in ("", "0", "1"):
        raise SystemExit(f"TRUSTGTN_CUDA is {value!r}; use 1 or 0, or leave it unset")
    return value


def choose_toolchain(scratch: Path) -> Toolchain:
    """Raises NotBuilt if there is none. A downloaded compiler goes into `scratch`."""
    if switch() == "0":
        raise NotBuilt("TRUSTGTN_CUDA was 0")
    driver = find_driver()
    gpus = [gpu for gpu in driver.gpus if gpu >= OLDEST_GPU] if driver else []
    if driver and not gpus and not switch() and not os.environ.get("CUDAARCHS"):
        found, oldest = max(driver.gpus) / 10, OLDEST_GPU / 10
        raise NotBuilt(f"the GPU has compute capability {found}, and the kernels need {oldest}")
    nvcc = _choose_nvcc(driver, scratch)
    return Toolchain(nvcc, os.environ.get("CUDAARCHS") or _architectures(nvcc, gpus))


def find_driver(library: str = "libcuda.so.1") -> Driver | None:
    """NVIDIA's driver, if it has a GPU to drive."""
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)  # the install outlasts this shell's choice of GPUs
    try:
        cuda = ctypes.CDLL(library)
    except OSError:
        return None
    if cuda.cuInit(0) != 0:
        return None

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        getattr(cuda, function)(ctypes.byref(answer), *arguments)
        return answer.value

    major, minor = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
    devices = [ask("cuDeviceGet", index) for index in range(ask("cuDeviceGetCount"))]
    gpus = [
        10 * ask("cuDeviceGetAttribute", major, device) + ask("cuDeviceGetAttribute", minor, device)
        for device in devices
    ]
    version = ask("cuDriverGetVersion")
    return Driver((version // 1000, version % 1000 // 10), gpus) if gpus else None


def run(*command: str | Path) -> str:
    """A command's output. If it fails, the output is printed, and its first error is the reason."""
    try:
        result = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        )
    except OSError as error:
        raise NotBuilt(str(error)) from None
    if result.returncode == 0:
        return result.stdout
    print(result.stdout, file=sys.stderr)
    error = re.search(r"^(?!WARNING).*\b(error|fatal|killed)\b.*", result.stdout, re.I | re.M)
    raise NotBuilt(error[0].strip() if error else f"exit status {result.returncode}")


def _choose_nvcc(driver: Driver | None, scratch: Path) -> Path:
    faults = []
    for nvcc in _installed_nvccs():
        try:
            _check_nvcc(nvcc, driver, scratch)
        except NotBuilt as fault:
            faults.append(f"{nvcc} is unsuitable ({fault})")
        else:
            return nvcc
    lack = ", ".join(faults) or "there was no nvcc"
    if switch() != "1":
        if driver is None:
            raise NotBuilt(f"{lack}, and with no NVIDIA GPU in sight none was downloaded")
        if driver.cuda < DOWNLOADED_NVCC:
            raise NotBuilt(
                f"{lack}, and the driver, for CUDA {_dotted(driver.cuda)}, is too old for the one"
                " that can be downloaded; update the driver to 580, or install CUDA 12.8"
            )
    try:
        return _download_nvcc(scratch)
    except NotBuilt as fault:
        raise NotBuilt(f"{lack}, and downloading one failed ({fault})") from None


def _installed_nvccs() -> list[Path]:
    if named := os.environ.get("CUDACXX"):
        return [Path(shutil.which(named) or named)]
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    found = shutil.which("nvcc"), shutil.which(toolkit / "bin" / "nvcc")
    return [Path(nvcc) for nvcc in dict.fromkeys(found) if nvcc]


def _check_nvcc(nvcc: Path, driver: Driver | None, scratch: Path) -> None:
    release = re.search(r"release (\d+)\.(\d+)", run(nvcc, "--version"))
    if release is None:
        raise NotBuilt("it names no version")
    version = int(release[1]), int(release[2])
    if version < OLDEST_NVCC:
        raise NotBuilt(f"it is {_dotted(version)}, and the kernels need {_dotted(OLDEST_NVCC)}")
    # A driver runs the machine code of any release of its own major version.
    if driver and driver.cuda[0] < version[0]:
        raise NotBuilt(f"it is {_dotted(version)}, too new for the driver")
    # Each nvcc refuses C++ compilers that are newer than it knows, even for an empty file.
    host = [f"-ccbin={os.environ['CUDAHOSTCXX']}"] if os.environ.get("CUDAHOSTCXX") else []
    (scratch / "empty.cu").touch()
    run(nvcc, *host, "-std=c++20", "-c", scratch / "empty.cu", "-o", scratch / "empty.o")


def _download_nvcc(scratch: Path) -> Path:
    """Installs NVIDIA's packages apart from torch's, which may be of another version."""
    # -E ignores the PYTHONPATH with which an isolated build hides the environment's pip.
    python: list[str | Path] = [sys.executable, "-E"]
    if subprocess.run([*python, "-c", "import pip"], capture_output=True).returncode:
        run(*python, "-m", "venv", scratch / "venv")  # uv's environments have no pip
        python[0] = scratch / "venv" / "bin" / "python"
    print("Downloading", *PACKAGES)
    options = "--only-binary=:all:", "--no-user", "--no-input", "--retries=1"
    run(*python, "-m", "pip", "install", *options, "--target", scratch / "packages", *PACKAGES)
    toolkit = scratch / "packages" / "nvidia" / f"cu{DOWNLOADED_NVCC[0]}"
    (toolkit / "lib64").symlink_to("lib")  # where nvcc looks for the runtime
    return toolkit / "bin" / "nvcc"


def _architectures(nvcc: Path, gpus: list[int]) -> str:
    known = [int(n) for n in re.findall(r"compute_(\d+)", run(nvcc, "--list-gpu-arch"))]
    # A plain number gives machine code and PTX, which serves a GPU that is newer than nvcc.
    nearest = {max(number for number in known if number <= gpu) for gpu in gpus}
    return ";".join(map(str, sorted(nearest)))


def _dotted(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"
