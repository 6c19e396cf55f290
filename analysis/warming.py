"""Loads the compiled loops ahead of need. The first time on a machine, that compiles them."""

from ..plan.plan import Module, Plan
from ..plan.steps import Launch, Pointer
from ..plan.view import Buffer, View
from .api import analyze

_PTX = """
.address_size 64
.entry warm(.param .u64 out) {
  .reg .b64 %a; .reg .f32 %x; .shared .f32 cell;
  ld.param.u64 %a, [out];
  st.shared.f32 [cell], 1.0;
  bar.sync 0;
  ld.shared.f32 %x, [cell];
  fma.rn.f32 %x, %x, %x, %x;
  st.global.f32 [%a], %x;
}
"""


def warm_up() -> None:
    """Worth calling from a thread while a build runs."""
    launch = Launch(module=0, kernel="warm", grid=(1, 1, 1), block=(1, 1, 1), args=(Pointer(buffer=0),))
    plan = Plan(
        target="sm_80",
        axes={},
        buffers=(Buffer(role="scratch", nbytes=4),),
        inputs={},
        outputs=(View(buffer=0, dtype="float32", shape=(), strides=()),),
        modules=(Module(language="ptx", text=_PTX),),
        steps=(launch,),
    )
    analyze(plan, {})
