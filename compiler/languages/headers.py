"""Stand-ins for the host's headers, which NVRTC lacks and authors include by habit."""

PRELUDE = "shoal_prelude.h"

# The integer types are those that libcu++ declares under NVRTC, so that both can be included.
_PRELUDE = """
#pragma once
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned int uint32_t;
typedef unsigned long long uint64_t;
typedef int64_t intptr_t;
typedef uint64_t uintptr_t;
#define __asm__ asm
#define __volatile__ volatile
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define NAN __builtin_bit_cast(float, 0x7fc00000)
"""

_CUDA = """
#pragma once
struct alignas(64) CUtensorMap_st { unsigned long long opaque[16]; };
typedef CUtensorMap_st CUtensorMap;
"""

_MATH = """
#pragma once
#define M_E 2.7182818284590452354
#define M_LOG2E 1.4426950408889634074
#define M_LN2 0.69314718055994530942
#define M_PI 3.14159265358979323846
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
"""


def _from_libcudacxx(name: str) -> str:
    return f"#pragma once\n#include <cuda/std/{name}>\nnamespace std {{ using namespace ::cuda::std; }}\n"


HEADERS = {
    PRELUDE: _PRELUDE,
    "cuda.h": _CUDA,
    "math.h": _MATH,
    "cmath": "#include <math.h>\n",
    "float.h": "#include <cuda/std/cfloat>\n",
    "limits.h": "#include <cuda/std/climits>\n",
    "stdint.h": "#include <cuda/std/cstdint>\n",
    **dict.fromkeys(("assert.h", "cassert", "stddef.h", "stdio.h", "cstdio", "stdlib.h", "cstdlib"), ""),
    **{name: _from_libcudacxx(name) for name in ("cfloat", "climits", "cstddef", "cstdint", "limits")},
    **{name: _from_libcudacxx(name) for name in ("array", "type_traits", "utility")},
}
