"""The node's GPUs: those that are declared, or else those that NVIDIA's management library (NVML) finds."""

import asyncio
import itertools
import logging
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pynvml

from scheduler_app.agent.config import DeclaredGpus
from scheduler_app.agent.threads import on_own_thread
from scheduler_app.spec.devices import Device, DeviceGroup
from scheduler_app.spec.units import MIB

logger = logging.getLogger(__name__)

CHECK_INTERVAL = 30.0
PATIENCE = 60.0  # NVML can hang on a broken GPU, and takes seconds to wake up an idle one.
_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
_NOT_OFFERED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND, pynvml.NVML_ERROR_NO_PERMISSION)

# Nomad's names. Limits are read and not present values, which would change with every check.
_ATTRIBUTES: dict[str, Callable[[Any], str]] = {
    "memory": lambda gpu: f"{pynvml.nvmlDeviceGetMemoryInfo(gpu).total // MIB} MiB",
    "bar1": lambda gpu: f"{pynvml.nvmlDeviceGetBAR1MemoryInfo(gpu).bar1Total // MIB} MiB",
    "power": lambda gpu: f"{pynvml.nvmlDeviceGetPowerManagementLimit(gpu) // 1_000} W",
    "cores_clock": lambda gpu: f"{pynvml.nvmlDeviceGetMaxClockInfo(gpu, pynvml.NVML_CLOCK_GRAPHICS)} MHz",
    "memory_clock": lambda gpu: f"{pynvml.nvmlDeviceGetMaxClockInfo(gpu, pynvml.NVML_CLOCK_MEM)} MHz",
    "driver_version": lambda _: pynvml.nvmlSystemGetDriverVersion(),
}


@dataclass(frozen=True)
class _Gpu:
    index: int
    uuid: str
    model: str
    attributes: dict[str, str]
    problem: str = ""


def declare(declared: Iterable[DeclaredGpus]) -> tuple[DeviceGroup, ...]:
    """Their IDs count up from 0, which CUDA takes for its own numbering."""
    numbers = itertools.count()
    return tuple(
        DeviceGroup(
            model=each.model,
            attributes={"memory": f"{each.memory_mb} MiB"} if each.memory_mb else {},
            devices=tuple(Device(id=str(next(numbers))) for _ in range(each.count)),
        )
        for each in declared
        if each.count
    )


async def watch(declared: Iterable[DeclaredGpus] | None) -> AsyncIterator[tuple[DeviceGroup, ...]]:
    """Gives the GPUs at once, and again whenever they change. It never ends."""
    if declared is not None:
        yield declare(declared)
        await asyncio.Event().wait()
    detector, told = _Detector(), None
    while True:
        if (groups := await detector.detect()) != told:
            yield (told := groups)
        await asyncio.sleep(CHECK_INTERVAL)


def device_files(ids: list[str]) -> list[str]:
    """Those that a task with these GPUs needs. A declared GPU's ID is its place among all, so it needs them all."""
    shared = [f"/dev/nvidia{name}" for name in ("ctl", "-uvm", "-uvm-tools", "-modeset")]
    if any(map(str.isdecimal, ids)):
        return shared + sorted(map(str, Path("/dev").glob("nvidia[0-9]*")))
    pynvml.nvmlInit()
    try:
        minors = [pynvml.nvmlDeviceGetMinorNumber(pynvml.nvmlDeviceGetHandleByUUID(key)) for key in ids]
    finally:
        pynvml.nvmlShutdown()
    return shared + [f"/dev/nvidia{minor}" for minor in minors]


class _Detector:
    """A GPU that was once seen stays listed, so that what is booked on it can still be named."""

    def __init__(self) -> None:
        self._known: dict[str, _Gpu] = {}
        self._survey: asyncio.Future[list[_Gpu]] | None = None
        self._problems: set[str] = set()

    async def detect(self) -> tuple[DeviceGroup, ...]:
        found, failure = await self._ask()
        self._known |= {gpu.uuid: gpu for gpu in found if gpu.uuid and not (gpu.uuid in self._known and gpu.problem)}
        # One that has dropped off the bus no longer tells its UUID.
        problems: dict[str | int, str] = {gpu.uuid or gpu.index: gpu.problem for gpu in found}
        gone = failure or "NVML no longer lists it"
        gpus = [
            replace(gpu, problem=problems[gpu.uuid] if gpu.uuid in problems else problems.pop(gpu.index, gone))
            for gpu in self._known.values()
        ]
        gpus += [replace(gpu, uuid=f"unknown-{gpu.index}") for gpu in found if not gpu.uuid and gpu.index in problems]
        self._warn({f"The GPU {gpu.uuid} is unhealthy: {gpu.problem}" for gpu in gpus if gpu.problem} or {failure})
        return _grouped(gpus)

    async def _ask(self) -> tuple[list[_Gpu], str]:
        """The GPUs, or why NVML names none."""
        self._survey = survey = self._survey or on_own_thread(_survey)
        await asyncio.wait([survey], timeout=PATIENCE)
        if not survey.done():
            return [], "NVML does not answer"
        self._survey = None
        try:
            return survey.result(), ""
        except pynvml.NVMLError as error:
            return [], "" if error.value in _NO_DRIVER else f"NVML cannot list the GPUs: {error}"

    def _warn(self, problems: set[str]) -> None:
        for problem in sorted(problems - self._problems - {""}):
            logger.warning("%s.", problem)
        self._problems = problems


def _survey() -> list[_Gpu]:
    """Lets go of NVML each time, or an operator could neither reset a GPU nor reload its driver."""
    pynvml.nvmlInit()
    try:
        return [_examine(index) for index in range(pynvml.nvmlDeviceGetCount())]
    finally:
        pynvml.nvmlShutdown()


def _examine(index: int) -> _Gpu:
    gpu = _Gpu(index, "", "unknown", {})
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        gpu = replace(gpu, uuid=pynvml.nvmlDeviceGetUUID(handle))
        gpu = replace(gpu, model=pynvml.nvmlDeviceGetName(handle))
        attributes = {name: value for name, read in _ATTRIBUTES.items() if (value := _if_offered(read, handle))}
        return replace(gpu, attributes=attributes, problem=_problem(handle))
    except pynvml.NVMLError as error:
        return replace(gpu, problem=f"NVML cannot query it: {error}")


def _problem(handle: Any) -> str:
    uncorrected = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    if _if_offered(pynvml.nvmlDeviceGetTotalEccErrors, handle, *uncorrected):
        return "It has had uncorrected ECC errors since its last reset"
    if (modes := _if_offered(pynvml.nvmlDeviceGetMigMode, handle)) and modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
        return "It is in MIG mode, which is not supported"
    return ""


def _if_offered(read: Callable[..., Any], *arguments: Any) -> Any:
    """None if this model or driver has no such figure, or keeps it from us."""
    try:
        return read(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _NOT_OFFERED:
            return None
        raise


def _grouped(gpus: list[_Gpu]) -> tuple[DeviceGroup, ...]:
    """A group promises the least memory that any healthy member has."""
    groups = []
    for model in sorted({gpu.model for gpu in gpus}):
        alike = sorted((gpu for gpu in gpus if gpu.model == model), key=lambda gpu: gpu.index)
        least = min(alike, key=lambda gpu: (bool(gpu.problem), int(gpu.attributes.get("memory", "0").split()[0])))
        devices = tuple(Device(id=gpu.uuid, healthy=not gpu.problem, problem=gpu.problem) for gpu in alike)
        groups.append(DeviceGroup(model=model, attributes=least.attributes, devices=devices))
    return tuple(groups)
