"""Chooses the flags of `record` with which a failed check is tried again."""

from __future__ import annotations

from collections import Counter

from results import FAIL, PASS, Row

NO_CUPTI = ["--device-times", "off"]
SAFE = ["--safe"]
# These parts examine a replay. They are tried again only with the time that is left at the end.
REPLAY_PARTS = ("replay", "simulation", "view")


def failed_parts(row: Row) -> set[str]:
    return {part.part for part in row.parts if part.result == FAIL}


def is_about_replays(row: Row) -> bool:
    return bool(row.parts) and all(name.startswith(REPLAY_PARTS) for name in failed_parts(row))


def next_flags(row: Row, layer_flags: list[str], is_thorough: bool) -> list[str] | None:
    """None when it is known which flags work, or no other is worth the time."""
    if row.result != FAIL or not row.has_recorded or row.works_with not in (None, SAFE):
        return None
    candidates = [NO_CUPTI, SAFE]
    # A verdict may need a layer that --safe drops, so a single flag can work where it does not.
    if is_thorough or row.works_with == SAFE:
        candidates += [[flag] for flag in layer_flags]
    elif is_about_replays(row):
        return None
    tried = [row.record_flags, *(retry.record_flags for retry in row.retries)]
    return next((flags for flags in candidates if flags not in tried), None)


def note_retry(row: Row, retry: Row) -> None:
    row.retries.append(retry)
    now_passed = {part.part for part in retry.parts if part.result == PASS}
    if retry.result == PASS and failed_parts(row) - {"the rest"} <= now_passed:
        row.works_with = retry.record_flags


def flags_to_go_on_with(rows: list[Row]) -> list[str]:
    """A layer that kills or hangs every job would otherwise use up the time of all checks."""
    cures = Counter(tuple(row.works_with) for row in rows if row.job_was_harmed and row.works_with)
    return next((list(flags) for flags, count in cures.most_common(1) if count > 1), [])
