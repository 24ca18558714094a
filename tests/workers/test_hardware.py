"""GPUs are faked here, since the tests cannot count on one."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pynvml
import pytest

from gpux_tui.base.errors import GpuxError
from gpux_tui.base.jobs import Job
from gpux_tui.engine.machine import gpus, hardware
from gpux_tui.engine.machine.gpus import Gpu
from gpux_tui.providers import installer
from gpux_tui.workers.descriptions import describe_hardware


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}\n")


@pytest.fixture(autouse=True)
def no_real_gpus(monkeypatch, tmp_path):
    monkeypatch.setattr(gpus, "DRM", tmp_path / "drm")
    monkeypatch.setattr(gpus, "_nvml", lambda: None)
    gpus._listed_gpus.cache_clear()
    yield
    gpus._listed_gpus.cache_clear()


@pytest.fixture
def nvml(monkeypatch):
    """The answers of a fake driver, behind the real module's names. None is unsupported."""
    answers = {
        "SystemGetCudaDriverVersion": 12040,
        "SystemGetDriverVersion": "550.1",
        "DeviceGetCount": 1,
        "DeviceGetHandleByIndex": "handle",
        "DeviceGetCudaComputeCapability": (8, 9),
        "DeviceGetName": "RTX 4090",
        "DeviceGetMemoryInfo": SimpleNamespace(total=24 * 2**30, used=2**30),
        "DeviceGetUtilizationRates": SimpleNamespace(gpu=0, memory=9),
        "DeviceGetTemperatureV": None,
        "DeviceGetTemperature": 61,
        "DeviceGetPowerUsage": 250_000,
        "DeviceGetTotalEnergyConsumption": None,
        "DeviceGetCurrentClocksEventReasons": 0x1 | 0x4 | 0x20,
        "DeviceGetComputeRunningProcesses": [SimpleNamespace(pid=7, usedGpuMemory=99)],
    }

    def answer(name):
        if answers[name] is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return answers[name]

    for name in answers:
        monkeypatch.setattr(pynvml, f"nvml{name}", lambda *_, name=name: answer(name))
    monkeypatch.setattr(gpus, "_nvml", lambda: pynvml)
    return answers


def test_each_reading_of_nvml_can_be_missing_alone(nvml):
    found = hardware.read_hardware()
    slowed = ("power cap", "heat")
    assert found.gpus[0] == Gpu(
        "RTX 4090", "NVIDIA", "550.1", 24 * 2**30, 2**30, 0, 61, 250, None, slowed, 8.9
    )
    assert describe_hardware(found)[2][1] == (
        "RTX 4090, driver 550.1, 1 GB of 24 GB used, 0% load, 61 °C, 250 W, "
        "slowed by power cap, slowed by heat"
    )
    nvml["DeviceGetMemoryInfo"] = None
    assert (gpus.read_gpus()[0].memory_bytes, gpus.read_gpus()[0].power_w) == (None, 250)


def test_a_process_is_matched_to_its_gpu_or_to_the_only_one(nvml):
    assert (gpus.gpu_of_process(7)[1], gpus.gpu_of_process(8)[1]) == (99, None)
    nvml["DeviceGetCount"] = 2
    assert gpus.gpu_of_process(8) is None


@pytest.mark.skipif(sys.platform != "linux", reason="sysfs")
def test_linux_tells_of_other_vendors(nvml):
    amd = {"vendor": "0x1002", "device": "0x744c", "mem_info_vram_total": 512}
    write_files(gpus.DRM / "card0/device", {**amd, "hwmon/hwmon3/temp1_input": 45_000})
    write_files(gpus.DRM / "card0-DP-1/device", amd)
    write_files(gpus.DRM / "card1/device", {"vendor": "0x10de"})  # NVML has listed this one
    assert gpus.read_gpus()[1:] == [Gpu("AMD GPU 0x744c", "AMD", None, 512, temperature_c=45)]


@pytest.mark.parametrize(
    ("system", "answer", "expected"),
    [
        ("darwin", {"SPDisplaysDataType": [{"sppci_model": "Apple M2"}]}, Gpu("Apple M2", "Apple")),
        ("win32", [{"Name": "Intel Arc", "DriverVersion": "31"}], Gpu("Intel Arc", "Intel", "31")),
    ],
)
def test_macos_and_windows_list_their_gpus(monkeypatch, system, answer, expected):
    listed = SimpleNamespace(stdout=json.dumps(answer).encode())
    monkeypatch.setattr(gpus, "sys", SimpleNamespace(platform=system))
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: listed)
    assert gpus.read_gpus() == [expected]


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.max": "50000 100000", "memory.max": 4096},
        {
            "cpu/cpu.cfs_quota_us": 5,
            "cpu/cpu.cfs_period_us": 10,
            "memory/memory.limit_in_bytes": 4096,
        },
    ],
)
def test_a_containers_limits_count(monkeypatch, tmp_path, files):
    write_files(tmp_path, files)
    monkeypatch.setattr(hardware, "_CGROUP", tmp_path)
    assert (hardware.usable_cores(), hardware.total_memory()) == (1, 4096)
    before = hardware.throttle_count()
    write_files(tmp_path, {"cpu.stat": "nr_periods 9\nnr_throttled 4"})
    assert hardware.throttle_count() >= before + 4


@pytest.mark.skipif(sys.platform == "darwin", reason="CUDA has no wheel for macOS")
class TestCudaVersion:
    @pytest.mark.parametrize(
        ("driver", "asked", "wheel", "major"),
        [
            (12040, None, ">=1.21,<1.27", 12),
            (13000, None, ">=1.27", 13),
            (14000, None, ">=1.27", 13),
            (13000, 12, ">=1.21,<1.27", 12),
        ],
    )
    def test_it_follows_the_driver(self, nvml, driver, asked, wheel, major):
        nvml["SystemGetCudaDriverVersion"] = driver
        assert installer.packages_for("tensorrt", asked, Job()) == [
            f"onnxruntime-gpu[cuda,cudnn]{wheel}",
            f"tensorrt-cu{major}-libs>=10,<11",
        ]

    @pytest.mark.parametrize("capability", [(6, 1), (7, 0)])
    def test_a_card_that_cuda_13_dropped_gets_12(self, nvml, capability):
        nvml.update(SystemGetCudaDriverVersion=13000, DeviceGetCudaComputeCapability=capability)
        assert installer.packages_for("cuda", None, Job()) == [
            "onnxruntime-gpu[cuda,cudnn]>=1.21,<1.27",
            "nvidia-cudnn-cu12<9.11",
        ]

    @pytest.mark.parametrize(
        ("name", "too_old", "enough"),
        [("tensorrt", (7, 0), (7, 5)), ("tensorrt-rtx", (7, 5), (8, 0))],
    )
    def test_a_card_that_tensorrt_lacks_is_sent_to_cuda(self, nvml, name, too_old, enough):
        nvml.update(SystemGetCudaDriverVersion=13000, DeviceGetCudaComputeCapability=enough)
        assert "cu13" in installer.packages_for(name, None, Job())[-1]
        nvml["DeviceGetCudaComputeCapability"] = too_old
        with pytest.raises(GpuxError, match=r"compute capability.*gpux env add cuda"):
            installer.packages_for(name, None, Job())

    def test_an_old_driver_is_refused(self, nvml):
        nvml["SystemGetCudaDriverVersion"] = 11080
        with pytest.raises(GpuxError, match="Update the NVIDIA driver"):
            installer.packages_for("cuda", None, Job())

    def test_no_driver_means_no_libraries(self):
        warnings = []
        assert installer.packages_for("cuda", None, Job(None, warnings.append)) == [
            "onnxruntime-gpu"
        ]
        assert "--cuda 12" in warnings[0]
