"""The queue's state in Prometheus's text format."""

from .job import Status

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def exposition(status: Status) -> str:
    def each_device(field: str) -> dict[str, float]:
        return {f'{{device="{device.name}"}}': getattr(device, field) for device in status.devices}

    families = [
        ("jobs_waiting", "gauge", "Jobs and programs that wait for a device.", {"": status.waiting}),
        ("jobs_finished_total", "counter", "Jobs that have ended, in any way.", {"": status.finished}),
        ("job_retries_total", "counter", "Attempts repeated after a machine fault.", {"": status.retried}),
        ("job_wait_seconds_total", "counter", "Time that ended jobs waited.", {"": status.waited_s}),
        ("device_busy", "gauge", "Whether a job holds the device.", each_device("busy")),
        ("device_busy_seconds_total", "counter", "Time that the device was held.", each_device("busy_s")),
    ]
    lines = []
    for name, kind, meaning, series in families:
        lines += [f"# HELP kcoral_{name} {meaning}", f"# TYPE kcoral_{name} {kind}"]
        lines += [f"kcoral_{name}{labels} {float(value)!r}" for labels, value in series.items()]
    return "\n".join(lines) + "\n"
