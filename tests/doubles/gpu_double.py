"""A double of the CUDA driver, for one H100 and one A100.

It takes the bindings' real structures, unpacks a launch from the bytes that the driver would read,
finds the PTX inside the real cubin, and runs it in the simulator. "Device memory" is host memory.
It knows what NVIDIA's documentation says, and nothing of what a card really does.
"""

import ctypes
import math
import re
import struct
import time
import uuid
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver as api
from cupti_double import CuptiDouble

from shoal.compiler.entries import entries_of
from shoal.kcoral.cuda.tensor_map import ENCODE_TILED
from shoal.plan.plan import Module, Plan
from shoal.plan.steps import Launch, Pointer, Scalar, TensorMap
from shoal.plan.view import Buffer, View

OK = api.CUresult.CUDA_SUCCESS
DEFAULT_SHARED_BYTES, MAX_SHARED_BYTES = 48 << 10, 227 << 10
LAUNCH_NS = 2000
MAP_ENUMS = (
    ("element", "CUtensorMapDataType", "DATA_TYPE"),
    ("interleave", "CUtensorMapInterleave", "INTERLEAVE"),
    ("swizzle", "CUtensorMapSwizzle", "SWIZZLE"),
    ("l2_promotion", "CUtensorMapL2promotion", "L2_PROMOTION"),
    ("oob_fill", "CUtensorMapFloatOOBfill", "FLOAT_OOB_FILL"),
)
STATUS_OF_KIND = {"out_of_bounds": "ILLEGAL_ADDRESS", "misaligned": "MISALIGNED_ADDRESS"}


def card(name, number, major):
    attributes = {
        "COMPUTE_CAPABILITY_MAJOR": major, "COMPUTE_CAPABILITY_MINOR": 0, "MULTIPROCESSOR_COUNT": 132,
        "CLOCK_RATE": 1_980_000, "MEMORY_CLOCK_RATE": 2_619_000, "GLOBAL_MEMORY_BUS_WIDTH": 5120,
        "L2_CACHE_SIZE": 1 << 18,
    }  # fmt: skip
    return SimpleNamespace(name=name, uuid=uuid.UUID(int=number), attributes=attributes)


H100, A100 = card("Double H100", 0x100, 9), card("Double A100", 0xA100, 8)


def error(name, *results):
    return (getattr(api.CUresult, f"CUDA_ERROR_{name}"), *results)


class Driver:
    """Each method named cu* stands in for the binding of that name."""

    def __init__(self, cards=(H100, A100)):
        self.cards = list(cards)
        self.cupti = CuptiDouble()
        self.allocations = []
        self.launches = []
        self.calls = []
        self.contexts = []
        self.streams = []  # Of the launches.
        self._maps = []
        self._encoder = ENCODE_TILED(self._encode)
        self._sticky = None
        self._hung = False
        self._watching = None

    def install(self, set_attribute):
        from shoal.kcoral.cuda import cupti

        for name in dir(self):
            if re.match("cu[A-Z]", name):
                set_attribute(api, name, self._logged(name))
        set_attribute(cupti, "load_library", lambda: self.cupti)
        return self

    def _logged(self, name):
        def function(*arguments):
            self.calls.append(name)
            return getattr(self, name)(*arguments)

        return function

    def allocate(self, nbytes):
        import torch

        backing = np.zeros(nbytes + 512, np.uint8)
        memory = backing[-backing.ctypes.data % 512 :][:nbytes]
        self.allocations.append(memory)
        return torch.from_numpy(memory)

    # Devices

    def cuInit(self, flags):
        return (OK,) if self.cards else error("NO_DEVICE")

    def cuDeviceGetCount(self):
        return OK, len(self.cards)

    def cuDeviceGet(self, index):
        return OK, api.CUdevice(index)

    def cuDeviceGetName(self, length, device):
        return OK, self.cards[int(device)].name.encode().ljust(length, b"\0")

    def cuDeviceGetUuid(self, device):
        identity = api.CUuuid()
        ctypes.memmove(identity.getPtr(), self.cards[int(device)].uuid.bytes, 16)
        return OK, identity

    def cuDeviceGetAttribute(self, attribute, device):
        return OK, self.cards[int(device)].attributes[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, SimpleNamespace(device=int(device))

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self.contexts.pop()

    # Modules

    def cuModuleLoadData(self, image):
        # With line information, a cubin carries its PTX as zero-terminated lines.
        ptx = re.search(rb"\.version [\t -~\0]*\}\0", image) if image.startswith(b"\x7fELF") else None
        if ptx is None:
            return error("INVALID_IMAGE", None)
        text = ptx[0].replace(b"\0", b"\n").decode()
        declared = re.findall(r"^(?:\.visible )?\.global .*\.u32 ([\w$]+)(?: = (\d+))?;", text, re.MULTILINE)
        variables = {name: np.array([int(value or 0)], np.uint32) for name, value in declared}
        return OK, SimpleNamespace(text=text, variables=variables, functions={})

    def cuModuleGetGlobal(self, module, name):
        if (variable := module.variables.get(name.decode())) is None:
            return error("NOT_FOUND", None, None)
        return OK, api.CUdeviceptr(variable.ctypes.data), variable.nbytes

    def cuModuleGetFunction(self, module, name):
        if (entry := entries_of(module.text).get(name.decode())) is None:
            return error("NOT_FOUND", None)
        function = SimpleNamespace(module=module, entry=entry, shared_bytes=DEFAULT_SHARED_BYTES, cluster=8)
        return OK, module.functions.setdefault(name, function)

    def cuFuncGetParamInfo(self, function, index):
        sizes = [parameter.nbytes for parameter in function.entry.parameters]
        return (
            (OK, sum(sizes[:index]), sizes[index])
            if index < len(sizes)
            else error("INVALID_VALUE", None, None)
        )

    def cuFuncGetAttribute(self, attribute, function):
        assert attribute.name == "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"
        return OK, function.shared_bytes

    def cuFuncSetAttribute(self, function, attribute, value):
        if attribute.name == "CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED":
            function.cluster = 16 if value else 8
        elif (
            attribute.name == "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES" and value <= MAX_SHARED_BYTES
        ):
            function.shared_bytes = value
        else:
            return error("INVALID_VALUE")
        return (OK,)

    # Launches

    def cuGetProcAddress(self, symbol, version, flags):
        assert symbol == b"cuTensorMapEncodeTiled" and version >= 12000
        return OK, ctypes.cast(self._encoder, ctypes.c_void_p).value, 0

    def _encode(self, target, element, rank, address, shape, strides, box, steps, *modes):
        if target % 64 or address % 16 or not strides:
            return int(api.CUresult.CUDA_ERROR_INVALID_VALUE)
        names = {
            field: getattr(api, enum)(number).name.removeprefix(f"CU_TENSOR_MAP_{prefix}_").lower()
            for (field, enum, prefix), number in zip(MAP_ENUMS, (element, *modes), strict=True)
        }
        sizes = {"shape": shape[:rank], "strides_bytes": strides[: rank - 1], "box": box[:rank]}
        self._maps.append(
            TensorMap(base=self._pointer(address), element_strides=steps[:rank], **sizes, **names)
        )
        ctypes.memmove(target, struct.pack("8s112xQ", b"a tensor", len(self._maps) - 1), 128)
        return int(OK)

    def cuLaunchKernelEx(self, config, function, parameters, extra):
        if self._sticky:
            return error(self._sticky)
        launch = self._unpack(config, function, parameters)
        if launch.shared_bytes > function.shared_bytes or math.prod(launch.block) > 1024:
            return error("INVALID_VALUE")
        if math.prod(launch.cluster) > function.cluster or any(np.remainder(launch.grid, launch.cluster)):
            return error("INVALID_CLUSTER_SIZE")
        self.launches.append(launch)
        self.streams.append(int(config.hStream))
        self._simulate(function.module, launch)
        self.cupti.record(
            "kernel", LAUNCH_NS + math.prod(launch.grid) * math.prod(launch.block), launch.kernel
        )
        return (OK,)

    def _unpack(self, config, function, parameters):
        attributes = {
            a.id.name.removeprefix("CU_LAUNCH_ATTRIBUTE_"): a for a in config.attrs[: config.numAttrs]
        }
        cluster = attributes.pop("CLUSTER_DIMENSION", None)
        cooperative = attributes.pop("COOPERATIVE", None)
        serialization = attributes.pop("PROGRAMMATIC_STREAM_SERIALIZATION", None)
        assert not attributes
        sizes = [parameter.nbytes for parameter in function.entry.parameters]
        addresses = (ctypes.c_void_p * len(sizes)).from_address(parameters) if sizes else ()
        return Launch(
            module=0,
            kernel=function.entry.name,
            grid=(config.gridDimX, config.gridDimY, config.gridDimZ),
            block=(config.blockDimX, config.blockDimY, config.blockDimZ),
            shared_bytes=config.sharedMemBytes,
            cluster=tuple(getattr(cluster.value.clusterDim, axis) if cluster else 1 for axis in "xyz"),
            cooperative=bool(cooperative and cooperative.value.cooperative),
            programmatic_serialization=bool(
                serialization and serialization.value.programmaticStreamSerializationAllowed
            ),
            args=tuple(self._argument(ctypes.string_at(a, n)) for a, n in zip(addresses, sizes, strict=True)),
        )

    def _argument(self, data):
        if len(data) == 128 and data.startswith(b"a tensor"):
            return self._maps[int.from_bytes(data[-8:], "little")]
        return (len(data) == 8 and self._pointer(int.from_bytes(data, "little"))) or Scalar(data=data)

    def _pointer(self, address):
        for index, memory in enumerate(self.allocations):
            if 0 <= address - memory.ctypes.data < memory.nbytes:
                return Pointer(buffer=index, offset_bytes=address - memory.ctypes.data)
        return None

    def _simulate(self, module, launch):
        from shoal.analysis import Budget, analyze

        inputs = {str(index): memory for index, memory in enumerate(self.allocations)}
        plan = Plan(
            target="sm_90a",
            axes={},
            buffers=tuple(Buffer(role="input", nbytes=memory.nbytes) for memory in self.allocations),
            inputs={
                n: View(buffer=int(n), dtype="uint8", shape=m.shape, strides=(1,)) for n, m in inputs.items()
            },
            outputs=(),
            modules=(Module(language="ptx", text=module.text),),
            steps=(launch,),
        )
        report = analyze(plan, inputs, checkers=False, budget=Budget(work=300_000_000))
        kinds = {finding.kind for finding in report.findings if finding.severity != "advisory"} - {
            "input_modified"
        }
        self._sticky = next((status for kind, status in STATUS_OF_KIND.items() if kind in kinds), None)
        self._hung |= bool(kinds & {"deadlock", "limit"})
        assert self._sticky or self._hung or not kinds, report.findings
        for name, after in report.inputs_after.items():
            inputs[name][:] = after
        for variable in module.variables.values():  # The simulator starts them afresh; a card would not.
            variable += 1

    # Memory, streams and time

    def cuMemcpyDtoH(self, host, device, nbytes):
        ctypes.memmove(host, int(device), nbytes)
        return (OK,)

    def cuMemcpyHtoD(self, device, host, nbytes):
        ctypes.memmove(int(device), host, nbytes)
        return (OK,)

    def cuMemcpyHtoDAsync(self, device, host, nbytes, stream):
        return self.cuMemcpyHtoD(device, host, nbytes)

    def cuMemsetD8Async(self, address, value, nbytes, stream):
        assert self._pointer(address).buffer == self._pointer(address + nbytes - 1).buffer
        self.cupti.record("memset", 10_000_000)  # So long that a timer which counts it cannot pass a test.
        self._watching = self._watching or self.cupti.watching_torch().__enter__()
        return (OK,)

    def cuCtxResetPersistingL2Cache(self):
        return (OK,)

    def cuCtxSynchronize(self):
        if self._watching:
            self._watching = self._watching.__exit__(None, None, None)
        while self._hung:
            time.sleep(1)
        return error(self._sticky) if self._sticky else (OK,)

    def cuStreamSynchronize(self, stream):
        return error(self._sticky) if self._sticky else (OK,)

    def cuEventCreate(self, flags):
        return OK, SimpleNamespace(at_ns=None)

    def cuEventRecord(self, event, stream):
        event.at_ns = self.cupti.now_ns
        return (OK,)

    def cuEventElapsedTime(self, start, end):
        return OK, (end.at_ns - start.at_ns) / 1e6

    def cuProfilerStart(self):
        return (OK,)

    def cuProfilerStop(self):
        return (OK,)


def warm_up():
    """Called in the warm parent of a device's workers, when this module is preloaded."""
    from shoal import analysis
    from shoal.kcoral.cuda import worker

    analysis.warm_up()
    driver = Driver().install(setattr)
    worker.allocate = driver.allocate
    with driver.cupti.watching_torch():  # The first use of a dispatch mode imports for seconds.
        driver.allocate(1).add(1)
