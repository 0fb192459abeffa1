"""Reads exports back with Perfetto's own protos.

The package's trace processor is a program that it downloads on first use, so it runs here only
when $PERFETTO_TRACE_PROCESSOR names one.
"""

import collections
import json
import os
import subprocess
from pathlib import Path

import pytest
from google.protobuf.unknown_fields import UnknownFieldSet
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
from perfetto.trace_processor import TraceProcessor, TraceProcessorConfig

ROOT = Path(__file__).resolve().parents[2]
GPUREWIND = Path(os.environ.get("GPUREWIND_BUILD", ROOT / "build")) / "bin/gpurewind"
FIXTURES = ROOT / "tests/trace/formats/fixtures"
DATA = Path(os.environ.get("GPUREWIND_TEST_DATA", ROOT.parent / "shared/data"))

Slice = collections.namedtuple("Slice", "track category name start end flows details")


def export(source, folder):
    subprocess.run([GPUREWIND, "export", source, "-o", folder / "out.pftrace"], check=True)
    return folder / "out.pftrace"


class Parsed:
    """Also checks what the trace processor relies on: definitions first, and slices that nest."""

    def __init__(self, path):
        self.slices = []
        self.counters = collections.defaultdict(list)
        tracks, names, latest = {}, {}, {}
        stacks = collections.defaultdict(list)
        packets = Trace.FromString(path.read_bytes()).packet
        assert packets[0].sequence_flags == packets[0].SEQ_INCREMENTAL_STATE_CLEARED
        for packet in packets:
            assert packet.trusted_packet_sequence_id
            for message in (packet, packet.track_event, packet.track_descriptor):
                assert not UnknownFieldSet(message)
            names |= {entry.iid: entry.name for entry in packet.interned_data.event_names}
            if packet.HasField("track_descriptor"):
                track = packet.track_descriptor
                assert track.uuid not in tracks
                assert track.process.pid > 0 or track.parent_uuid in tracks
                tracks[track.uuid] = track
                continue
            event, time = packet.track_event, packet.timestamp
            track = tracks[event.track_uuid]
            assert time >= latest.get(track.uuid, 0)
            latest[track.uuid] = time
            assert track.HasField("counter") == (event.type == TrackEvent.TYPE_COUNTER)
            if event.type == TrackEvent.TYPE_COUNTER:
                self.counters[track.name].append(event.counter_value)
            elif event.type == TrackEvent.TYPE_SLICE_BEGIN:
                stacks[track.uuid].append((time, event))
            else:
                assert event.type == TrackEvent.TYPE_SLICE_END
                start, begin = stacks[track.uuid].pop()
                details = {note.name: note.string_value for note in begin.debug_annotations}
                label = (track.name, begin.categories[0], names[begin.name_iid])
                self.slices.append(Slice(*label, start, time, list(begin.flow_ids), details))

    def named(self, name):
        return next(piece for piece in self.slices if piece.name.startswith(name))

    def count(self, category):
        return sum(piece.category == category for piece in self.slices)


def real_files():
    if not DATA.exists():
        return [pytest.param("", {}, marks=pytest.mark.skip(reason=f"no real traces at {DATA}"))]
    entries = json.loads((DATA / "expected.json").read_text())
    return [
        pytest.param(name, entry["expect"], id=name)
        for name, entry in entries.items()
        if "culprit_ranks" not in entry["expect"]
    ]


@pytest.mark.parametrize(("name", "expected"), real_files())
def test_real_files_keep_their_kernels_and_peaks(name, expected, tmp_path):
    trace = Parsed(export(DATA / name, tmp_path))
    assert trace.count("kernel") == expected.get("kernels", 0)
    for key, peak in expected.get("peak_queued", {}).items():
        device, stream = key.split(":")
        assert max(trace.counters[f"GPU {device} stream {stream} queued"]) == peak
    for device, figures in expected.get("devices", {}).items():
        for series in ("requested", "reserved"):
            assert max(trace.counters[f"GPU {device} {series}"]) == figures[f"peak_{series}"]
    ends = collections.Counter(flow for piece in trace.slices for flow in piece.flows)
    assert set(ends.values()) <= {2}


def test_slices_flows_and_counters(tmp_path):
    trace = Parsed(export(FIXTURES / "profile.json", tmp_path))
    base = 1_700_000_000_000_000_000
    kernel = trace.named("gemm")
    assert kernel[:5] == ("GPU 1 stream 7", "kernel", "gemm", base + 200_000, base + 300_000)
    assert kernel.flows and kernel.flows == trace.named("cudaLaunchKernel").flows
    assert trace.named("node_a").flows == trace.named("cudaGraphLaunch").flows
    assert trace.named("queued_earlier").flows == []
    assert trace.named("ncclDevKernel").details["collective"] == "all_gather"
    assert trace.count("kernel") == 5
    assert trace.counters["GPU 1 stream 7 queued"] == [1, 2, 3, 2, 1, 0]
    assert max(trace.counters["GPU 1 allocated"]) == 6144


def test_overlapping_slices_keep_their_times(tmp_path):
    spans = [(start, start + 500) for start in range(100)] + [(0, 0), (0, 500), (600, 600)]
    events = [
        {"ph": "X", "cat": cat, "name": "x", "pid": 0, "tid": 7, "ts": start, "dur": end - start}
        for start, end in spans
        for cat in ("kernel", "user_annotation")
    ]
    (tmp_path / "in.json").write_text(json.dumps(events))
    trace = Parsed(export(tmp_path / "in.json", tmp_path))
    for category in ("kernel", "range"):
        found = [(s.start // 1000, s.end // 1000) for s in trace.slices if s.category == category]
        assert sorted(found) == sorted(spans)


def test_a_flight_dump_shows_its_collectives(tmp_path):
    trace = Parsed(export(FIXTURES / "flight.json", tmp_path))
    assert [piece.name for piece in trace.slices] == ["all_reduce", "reduce_scatter", "recv"]
    assert trace.named("recv").details["state"] == "Scheduled"


def test_the_trace_processor_agrees(tmp_path):
    program = os.environ.get("PERFETTO_TRACE_PROCESSOR")
    if not program:
        pytest.skip("PERFETTO_TRACE_PROCESSOR is not set")
    path = str(export(FIXTURES / "profile.json", tmp_path))
    with TraceProcessor(trace=path, config=TraceProcessorConfig(bin_path=program)) as processor:

        def count(rows):
            return next(iter(processor.query(f"SELECT count(*) AS n FROM {rows}"))).n

        assert count("slice WHERE category = 'kernel'") == 5
        assert count("flow") == 4
        assert count("stats WHERE severity != 'info' AND value > 0") == 0
