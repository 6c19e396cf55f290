"""The driver double's CUPTI: it hands real callbacks records in the layout of cupti_activity.h."""

import ctypes
import struct

# Kind, size, and the offset of the correlation id. A test compares them with NVIDIA's header.
LAYOUTS = {"copy": (1, 96, 44), "memset": (2, 88, 44), "kernel": (10, 216, 92)}
TIMES_AT, NAME_AT = 16, 104
MAX_LIMIT_REACHED, INSUFFICIENT_PRIVILEGES = 12, 35
TORCH_KERNEL_NS = 9000


class CuptiDouble:
    def __init__(self):
        self.now_ns = 1_000_000
        self.refuses = False
        self._enabled = set()
        self._pending = []
        self._names = {}
        self._correlation = 0

    def record(self, what, duration_ns, name=""):
        kind, size, correlation_at = LAYOUTS[what]
        self._correlation += 1
        record = bytearray(size)
        struct.pack_into("I", record, 0, kind)
        struct.pack_into("QQ", record, TIMES_AT, self.now_ns, self.now_ns + duration_ns)
        struct.pack_into("I", record, correlation_at, self._correlation)
        if what == "kernel":
            text = self._names.setdefault(name, ctypes.create_string_buffer(name.encode()))
            struct.pack_into("Q", record, NAME_AT, ctypes.addressof(text))
        self.now_ns += duration_ns
        if kind in self._enabled:
            self._pending.append(record)

    def watching_torch(self):
        """PyTorch runs on the processor here, so each of its calls is recorded as one kernel."""
        from torch.utils._python_dispatch import TorchDispatchMode

        record = self.record

        class Watching(TorchDispatchMode):
            def __torch_dispatch__(self, function, types, args=(), kwargs=None):
                if not function.is_view:
                    record("kernel", TORCH_KERNEL_NS, str(function))
                return function(*args, **(kwargs or {}))

        return Watching()

    def cuptiActivityRegisterCallbacks(self, request, complete):
        self._request, self._complete = request, complete
        return INSUFFICIENT_PRIVILEGES if self.refuses else 0

    def cuptiActivityEnable(self, kind):
        self._enabled.add(kind.value)
        return 0

    def cuptiActivityFlushAll(self, flag):
        if self._pending:
            buffer, size, most = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
            self._request(ctypes.byref(buffer), ctypes.byref(size), ctypes.byref(most))
            data, self._pending = b"".join(reversed(self._pending)), []  # CUPTI promises no order.
            assert buffer.value % 8 == 0 and len(data) <= size.value
            ctypes.memmove(buffer, data, len(data))
            self._complete(None, 0, buffer, size, len(data))
        return 0

    def cuptiActivityGetNextRecord(self, buffer, valid_bytes, cursor):
        sizes = {kind: size for kind, size, _ in LAYOUTS.values()}
        at = cursor._obj.value
        cursor._obj.value = at + sizes[ctypes.c_uint32.from_address(at).value] if at else buffer.value
        return 0 if cursor._obj.value < buffer.value + valid_bytes.value else MAX_LIMIT_REACHED
