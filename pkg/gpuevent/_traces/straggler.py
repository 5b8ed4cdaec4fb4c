"""Finding the rank that the others wait for.

The slowest rank is rarely the one with the longest spans: ranks meet at every collective, so the
fast ones make up the difference by waiting. The straggler is the one that arrives last.
"""

from __future__ import annotations

import re
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from .model import Interval, Trace, Track, covered
from .notes import share_a_clock

_COLLECTIVE = re.compile(
    r"all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|barrier", re.IGNORECASE
)
# A smaller lead, as a share of the time that spans cover, is everyday jitter.
_NOTICEABLE = 0.05


@dataclass
class _Rank:
    name: str
    number: int | None
    tracks: list[Track] = field(default_factory=list)


def compare_ranks(
    trace: Trace, self_times: dict[Track, array[int]]
) -> tuple[list[dict[str, Any]], dict[str, Any] | None]:
    """A row for each rank, and the straggler if one stands out."""
    ranks = _ranks(trace)
    if len(ranks) < 2:
        return [], None
    collectives = {i for i, label in enumerate(trace.labels) if _COLLECTIVE.search(label.name)}
    blocked = collectives | trace.labelled("wait")
    busy = [_busy(rank, blocked, self_times) for rank in ranks]
    noticeable = _NOTICEABLE * max(
        covered(sorted(span[:2] for track in rank.tracks for span in track.spans()))
        for rank in ranks
    )
    meeting, late = _worst_meeting(trace, ranks, collectives)
    rows = [
        {
            "name": rank.name,
            "rank": rank.number,
            "busy_ms": busy[index] / 1e6,
            "late_ms": late[index] / 1e6 if late else None,
        }
        for index, rank in enumerate(ranks)
    ]
    if late and (lead := _lead(late)) > noticeable:
        times, reason = late, f'it reached "{meeting}" a total of {lead / 1e6:,.3f} ms later'
    elif (lead := _lead(busy)) > noticeable:
        times, reason = busy, f"it was busy for {lead / 1e6:,.3f} ms longer"
    else:
        return rows, None
    slowest = ranks[times.index(max(times))]
    return rows, {
        "name": slowest.name,
        "rank": slowest.number,
        "by_ms": lead / 1e6,
        "reason": f"{reason} than the median of the others",
    }


def _ranks(trace: Trace) -> list[_Rank]:
    """The merged files. One may hold several processes, as PyTorch makes one of each GPU."""
    found: dict[tuple[int | None, str], _Rank] = {}
    for track in trace.tracks:
        number, file = track.process.facts.get("rank"), track.process.facts.get("file", "")
        if track.starts and (file or number is not None):
            found.setdefault((number, file), _Rank(file, number)).tracks.append(track)
    if len({number for number, _ in found} - {None}) == len(found):
        for rank in found.values():
            rank.name = f"rank {rank.number}"
    return list(found.values())


def _lead(times: Sequence[int]) -> float:
    *others, greatest = sorted(times)
    return greatest - median(others)


def _busy(rank: _Rank, blocked: set[int], self_times: dict[Track, array[int]]) -> int:
    """Time in innermost spans, less waits. An outer span may hide a collective that has none."""
    waits: list[Interval] = []
    leaves: list[Interval] = []
    for track in rank.tracks:
        for (start, end, label), alone in zip(track.spans(), self_times[track], strict=True):
            if label in blocked:
                if track.device is None:  # one stream's wait does not stop the others' work
                    waits.append((start, end))
            elif alone == end - start:
                leaves.append((start, end))
    return covered(sorted(leaves + waits)) - covered(sorted(waits))


def _worst_meeting(
    trace: Trace, ranks: Sequence[_Rank], collectives: set[int]
) -> tuple[str, list[int]]:
    """The name at which one rank is most behind, and each rank's total lateness there."""
    visits: dict[tuple[int, bool], list[list[Interval]]] = defaultdict(lambda: [[] for _ in ranks])
    for index, rank in enumerate(ranks):
        for track in rank.tracks:
            for start, end, label in track.spans():
                visits[label, track.device is None][index].append((start, end))
    aligned = share_a_clock([track.process.facts for rank in ranks for track in rank.tracks])
    worst: tuple[str, list[int]] = "", []
    for (label, _), by_rank in visits.items():
        if len({len(intervals) for intervals in by_rank}) == 1:
            rounds = list(zip(*map(sorted, by_rank), strict=True))
            late = _lateness(rounds, label in collectives, aligned)
            if late and (not worst[1] or _lead(late) > _lead(worst[1])):
                worst = trace.labels[label].name, late
    return worst


def _lateness(rounds: Sequence[Sequence[Interval]], collective: bool, aligned: bool) -> list[int]:
    """How long after the first each rank arrived, in all; empty if this is no meeting."""
    starts = [[start for start, _ in visit] for visit in rounds]
    ends = [[end for _, end in visit] for visit in rounds]
    # Whatever its name, a span that ranks enter apart and leave together is a meeting.
    together = 4 * sum(max(t) - min(t) for t in ends) < sum(max(t) - min(t) for t in starts)
    if together or (collective and aligned):
        arrivals = starts
    elif collective:  # with no clock to trust, the last to arrive is the one that stays least
        arrivals = [[start - end for start, end in visit] for visit in rounds]
    else:
        return []
    firsts = sum(map(min, arrivals))
    return [sum(times) - firsts for times in zip(*arrivals, strict=True)]
