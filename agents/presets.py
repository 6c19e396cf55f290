"""How to start the coding CLIs, and how to read their cost from what they print."""

import json
import math
import shlex
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from .members import CommandMember, Usage


class Preset(NamedTuple):
    argv: str
    without_web: str
    with_web: str
    keys: tuple[str, ...]
    environment: dict[str, str]


PRESETS = {
    "claude": Preset(
        argv="claude --print --output-format stream-json --verbose "
        "--allowedTools Bash,Read,Edit,Write,Glob,Grep",
        without_web="--disallowedTools WebSearch,WebFetch",
        with_web="--allowedTools WebSearch,WebFetch",
        keys=("ANTHROPIC_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN"),
        environment={"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"},
    ),
    # Its own sandbox cannot nest inside ours, and would cut it off from the tool socket.
    "codex": Preset(
        argv="codex exec --json --sandbox danger-full-access",
        without_web="""--config 'web_search="disabled"'""",
        with_web="""--config 'web_search="live"'""",
        keys=("CODEX_API_KEY", "OPENAI_API_KEY"),
        environment={},
    ),
}


def command_line(member: CommandMember) -> list[str]:
    if member.preset is None:
        return shlex.split(member.command or "")
    preset = PRESETS[member.preset]
    argv = shlex.split(f"{preset.argv} {preset.with_web if member.web else preset.without_web}")
    if member.model:
        argv += ["--model", member.model]
    if member.preset == "claude" and member.usd_per_attempt:
        argv += ["--max-budget-usd", str(member.usd_per_attempt)]
    return argv


def usage_in(lines: Iterable[str]) -> Usage:
    """Reads JSON lines: Claude Code's closing cost and `usage`, or Codex's `usage` of each turn."""
    usd, counts = None, []
    for event in _events(lines):
        if "total_cost_usd" in event:
            usd = _amount(event["total_cost_usd"])
        if isinstance(event.get("usage"), dict) and event.get("type") in (None, "result", "turn.completed"):
            counts.append(event["usage"])

    def total(*keys: str) -> int:
        return int(sum(_amount(count.get(key)) or 0 for count in counts for key in keys))

    # Claude counts cached tokens apart from its input tokens; Codex counts them within.
    return Usage(
        input_tokens=total("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
        output_tokens=total("output_tokens"),
        cached_tokens=total("cache_read_input_tokens", "cached_input_tokens"),
        cache_write_tokens=total("cache_creation_input_tokens", "cache_write_input_tokens"),
        usd=usd,
        reported=usd is not None or bool(counts),
    )


def _events(lines: Iterable[str]) -> Iterator[dict[str, Any]]:
    for line in lines:
        try:
            event = json.loads(line)
        except (ValueError, RecursionError):
            continue
        if isinstance(event, dict):
            yield event


def _amount(value: object) -> float | None:
    return value if isinstance(value, int | float) and 0 <= value < 1e12 and math.isfinite(value) else None
