"""Reading a device's ETDump. The device is this machine's runtime, used as an application would."""

import random

import pytest
import torch
from executorch.runtime import Runtime
from msgspec.structs import replace

from passviz.errors import InputError
from passviz.interpret.timing.etdump import NotAnEtdump, calls_in
from passviz.tools.profile.summary import summarize

MODEL = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(16, 16) for _ in range({layers})))

    def forward(self, x):
        return self.layers(x).{op}()

lower(torch.export.export(Model(), (torch.randn(32, 16),)))
"""


@pytest.fixture(scope="module")
def dump(script, runner, tmp_path_factory):
    folder = tmp_path_factory.mktemp("device")
    request = replace(script(MODEL.format(layers=2, op="erf")), program=str(folder / "model.pte"))
    with runner.start(request) as recording:
        recording.wait()
    pte = (folder / "model.pte").read_bytes()
    program = Runtime.get().load_program(pte, enable_etdump=True, debug_buffer_size=0)
    method = program.load_method("forward")
    for _ in range(3):
        method.execute([torch.randn(32, 16)])
    program.write_etdump_result_to_file(str(folder / "phone.etdump"), str(folder / "debug.bin"))
    return folder / "phone.etdump"


def test_the_reader_agrees_with_executorchs_own(dump):
    from executorch.devtools.etdump.serialize import deserialize_from_etdump_flatcc

    runs = deserialize_from_etdump_flatcc(dump.read_bytes()).run_data
    theirs = [
        [
            (e.delegate_debug_id_str or e.name, e.instruction_id, e.end_time - e.start_time)
            for e in (event.profile_event for event in run.events)
            if e
        ]
        for run in runs
        if run.name == "Execute"
    ]
    assert len(theirs) == 3
    assert [[event[:3] for event in call] for call in calls_in(dump.read_bytes())] == theirs


def test_damage_is_refused_or_read_but_never_crashes(dump):
    whole, generator = dump.read_bytes(), random.Random(0)
    with pytest.raises(NotAnEtdump):
        calls_in(whole[: len(whole) // 2])
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[generator.randrange(len(whole))] = generator.randrange(256)
        try:
            assert len(calls_in(bytes(damaged))) < 100
        except NotAnEtdump:
            continue


def test_the_times_are_the_dumps_own_medians_at_the_given_tick_rate(script, timed, dump):
    trace = timed(script(MODEL.format(layers=2, op="erf")), etdump=str(dump), tick_rate=1e6)
    (method,) = summarize(trace)
    calls = calls_in(dump.read_bytes())
    ticks = sorted(e.ticks for call in calls for e in call if e.name == "OPERATOR_CALL")
    (erf,) = (op for op in method.ops if op.time.where == "cpu")
    assert (erf.node.target, erf.time.seconds) == ("aten.erf.out", ticks[1] / 1e6)
    assert (method.times.basis, method.times.runs) == ("device", 3)
    assert {op.module for op in method.ops} >= {"layers.0", "layers.1"}


@pytest.mark.parametrize(
    ("layers", "op", "difference"),
    [
        (2, "atan", "instruction 1 is erf.out in the dump, and aten::atan.out in the program"),
        (3, "erf", "runs 2 convolutions and matrix products in the dump, and 3 in the program"),
    ],
)
def test_the_dump_of_another_program_is_refused(script, timed, dump, layers, op, difference):
    with pytest.raises(InputError, match=f"is not a dump of this program.*{difference}"):
        timed(script(MODEL.format(layers=layers, op=op)), etdump=str(dump))


def test_a_file_that_is_no_dump_is_refused(script, timed, dump):
    with pytest.raises(InputError, match="is not an ETDump"):
        timed(script(""), etdump=str(dump.with_name("model.pte")))
