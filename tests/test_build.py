"""How the build chooses its nvcc and its GPUs. The driver, compilers and index are mocks."""

import importlib.util
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

import setup_cuda
from setup_cuda import Driver, NotBuilt

NVCC = """#!/bin/sh
case $1 in
  --version) echo "Cuda compilation tools, release {version}, V{version}.1" ;;
  --list-gpu-arch) printf 'compute_%s\\n' 75 80 86 89 90 100 120 ;;
  *) {compiling} ;;
esac
"""
H100 = Driver((13, 2), [90])


class Machine:
    """Has no driver, no nvcc and no network until a test gives it them."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch, self.driver = folder, monkeypatch, None
        for name in "TRUSTGTN_CUDA", "CUDACXX", "CUDAARCHS", "CUDAHOSTCXX":
            monkeypatch.delenv(name, raising=False)
        self.set(PATH=folder / "path/bin", CUDA_HOME=folder / "home")
        self.set(PIP_CONFIG_FILE=os.devnull, PIP_NO_INDEX=1, PIP_FIND_LINKS=folder)
        monkeypatch.setattr(setup_cuda, "find_driver", lambda: self.driver)

    def set(self, **variables):
        for name, value in variables.items():
            self.monkeypatch.setenv(name, str(value))

    def install_nvcc(self, version, place="path", compiling="true"):
        nvcc = self.folder / place / "bin/nvcc"
        nvcc.parent.mkdir(parents=True)
        nvcc.write_text(NVCC.format(version=version, compiling=compiling))
        nvcc.chmod(0o755)
        return nvcc

    def mock_download(self):
        nvcc = self.install_nvcc("13.0", "downloaded")
        self.monkeypatch.setattr(setup_cuda, "_download_nvcc", lambda scratch: nvcc)
        return nvcc

    def choose(self):
        return setup_cuda.choose_toolchain(self.folder)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("driver", "installed", "switch", "expected"),
    [
        (None, "13.0", "", "installed"),
        (None, "13.0", "1", "installed"),
        (None, None, "1", "downloaded"),
        (H100, None, "", "downloaded"),
        (H100, "12.6", "", "downloaded"),
        (H100, "12.8", "", "installed"),
        (H100, "13.4", "", "installed"),
        (H100, "14.0", "", "downloaded"),
        (Driver((12, 4), [80]), "12.8", "", "installed"),
        (Driver((12, 4), [80]), None, "1", "downloaded"),
    ],
)
def test_which_nvcc_builds(machine, driver, installed, switch, expected):
    machine.driver = driver
    machine.set(TRUSTGTN_CUDA=switch)
    nvccs = {"downloaded": machine.mock_download()}
    if installed:
        nvccs["installed"] = machine.install_nvcc(installed)
    assert machine.choose().nvcc == nvccs[expected]


@pytest.mark.parametrize(
    ("driver", "installed", "switch", "reason"),
    [
        (H100, "13.0", "0", "TRUSTGTN_CUDA was 0"),
        (None, None, "", "no nvcc, and with no NVIDIA GPU in sight none was downloaded"),
        (None, "12.4", "", "it is 12.4, and the kernels need 12.8"),
        (Driver((12, 4), [80]), None, "", "the driver, for CUDA 12.4, is too old"),
        (Driver((12, 4), [80]), "13.0", "", "it is 13.0, too new for the driver"),
        (Driver((13, 0), [70]), "13.0", "", "compute capability 7.0, and the kernels need 7.5"),
    ],
)
def test_why_none_does(machine, driver, installed, switch, reason):
    machine.driver = driver
    machine.set(TRUSTGTN_CUDA=switch)
    machine.mock_download()
    if installed:
        machine.install_nvcc(installed)
    with pytest.raises(NotBuilt, match=reason):
        machine.choose()


def test_an_nvcc_that_refuses_the_host_compiler_is_passed_over(machine):
    machine.install_nvcc("12.8", compiling="echo '#error unsupported GNU version'; exit 1")
    with pytest.raises(NotBuilt, match="unsupported GNU version"):
        machine.choose()
    other = machine.install_nvcc("13.0", "home")
    assert machine.choose().nvcc == other


def test_cudacxx_names_the_nvcc(machine):
    machine.install_nvcc("13.0")
    named = machine.install_nvcc("12.8", "elsewhere")
    machine.set(CUDACXX=named)
    assert machine.choose().nvcc == named


def test_a_misspelt_switch_is_refused(machine):
    machine.set(TRUSTGTN_CUDA="off")
    with pytest.raises(SystemExit, match="use 1 or 0"):
        machine.choose()


@pytest.mark.parametrize(
    ("gpus", "variable", "expected"),
    [
        ([], "", ""),
        ([90, 75, 90], "", "75;90"),
        ([61, 86], "", "86"),
        ([130], "", "120"),
        ([90], "80-real", "80-real"),
    ],
)
def test_architectures(machine, gpus, variable, expected):
    machine.driver = Driver((13, 0), gpus) if gpus else None
    machine.install_nvcc("13.0")
    machine.set(CUDAARCHS=variable)
    assert machine.choose().architectures == expected


def test_no_network_is_the_reason(machine):
    machine.driver = H100
    with pytest.raises(NotBuilt, match=r"downloading one failed.*nvidia-cuda-nvcc==13\.0"):
        machine.choose()


def test_every_package_is_downloaded_in_the_same_version(machine):
    for package in setup_cuda.PACKAGES:
        name = package.partition("==")[0].replace("-", "_")
        for version in "13.0", "13.4":
            info = f"{name}-{version}.1.dist-info"
            files = {
                f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}.1\n",
                f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
                f"{info}/RECORD": "",
                f"nvidia/cu13/lib/{name}": version,
            }
            path = machine.folder / f"{name}-{version}.1-py3-none-any.whl"
            with zipfile.ZipFile(path, "w") as wheel:
                for file, text in files.items():
                    wheel.writestr(file, text)
    toolkit = setup_cuda._download_nvcc(machine.folder).parents[1]
    assert [file.read_text() for file in (toolkit / "lib64").iterdir()] == ["13.0"] * 5


@pytest.mark.parametrize(
    ("status", "expected"), [(0, Driver((12, 8), [75, 120])), (100, None)], ids=["GPUs", "no GPU"]
)
def test_asking_the_driver(tmp_path, monkeypatch, status, expected):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    source = f"""
        int capabilities[2][2] = {{{{7, 5}}, {{12, 0}}}};
        int cuInit(int flags) {{ return {status}; }}
        int cuDriverGetVersion(int* out) {{ *out = 12080; return 0; }}
        int cuDeviceGetCount(int* out) {{ *out = 2; return 0; }}
        int cuDeviceGet(int* out, int index) {{ *out = index; return 0; }}
        int cuDeviceGetAttribute(int* out, int which, int device) {{
          *out = capabilities[device][which - 75];
          return 0;
        }}
    """
    library = str(tmp_path / "libcuda.so")
    assert setup_cuda.find_driver(library) is None
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source.encode())
    assert setup_cuda.find_driver(library) == expected


def test_with_no_gpu_the_extension_holds_code_from_turing_to_blackwell():
    extension = importlib.util.find_spec("_trustgtn_cuda")
    if extension is None:
        cpu = Path(importlib.util.find_spec("_trustgtn_cpu").origin)
        reason = cpu.with_name("_trustgtn_cuda.txt").read_text()
        assert not reason.startswith("compiling"), reason
        pytest.skip(f"the cuda backend was not built: {reason}")
    if "CUDAARCHS" in os.environ or shutil.which("nvidia-smi"):
        pytest.skip("it is built for chosen GPUs")
    cuobjdump = (
        shutil.which("cuobjdump") or pytest.importorskip("triton").knobs.nvidia.cuobjdump.path
    )
    listing = subprocess.check_output([cuobjdump, "-lelf", "-lptx", extension.origin], text=True)
    found = set(re.findall(r"sm_\d+\.\w+", listing))
    assert found == {*(f"sm_{n}.cubin" for n in (75, 80, 90, 100, 120)), "sm_90.ptx"}
