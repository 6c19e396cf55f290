"""The time that a whole solution is credited with. Its host code can remember, and few calls are compared."""

from collections.abc import Sequence
from statistics import median

from ...plan.finding import Finding

SUSPECT_RATIO = 2


def credited(samples_us: list[float], unseen_us: Sequence[float]) -> tuple[list[float], list[Finding]]:
    """Never less than its fastest call that was compared, on inputs that it had not seen.

    For honest code that call is nearly always below the median, and the samples stay as they are.
    """
    usual_us, proven_us = median(samples_us), min(unseen_us)
    if proven_us <= usual_us:
        return samples_us, []
    message = (
        f"most calls took {usual_us:.4g} us, but those on new inputs at least {proven_us:.4g} us, which is "
        "the time that counts. It may remember answers, or skip work that it expects to go unchecked."
    )
    doubt = Finding(kind="uneven_time", severity="advisory", message=message)
    return [max(us, proven_us) for us in samples_us], [doubt] if proven_us > SUSPECT_RATIO * usual_us else []
