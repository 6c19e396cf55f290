"""A report's timelines in the Trace Event format, which ui.perfetto.dev opens."""

import json

from ..plan.target import Target, target_named
from .report import Report


def trace_json(report: Report, target: Target | str) -> str:
    """Each launch is a process, and each warp role or unit a thread. Analyze with `timeline=True` first."""
    clock_mhz = (target if isinstance(target, Target) else target_named(target)).clock_mhz
    events: list[dict[str, object]] = []
    for process, launch in enumerate(report.launches, 1):
        title = f"{launch.kernel}, first CTA (estimated)"
        events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": title}})
        tracks = {
            track: number for number, track in enumerate(dict.fromkeys(s.track for s in launch.timeline), 1)
        }
        for track, thread in tracks.items():
            events.append(
                {"ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": {"name": track}}
            )
        for span in launch.timeline:
            times = {"ts": span.start / clock_mhz, "dur": (span.end - span.start) / clock_mhz}
            events.append({"ph": "X", "name": span.name, "pid": process, "tid": tracks[span.track], **times})
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ns"})
