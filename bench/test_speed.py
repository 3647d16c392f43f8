"""Every case. A test's id is `suite/case/contender`, so `-k epoch/advogato` runs a few again."""

import pytest

from bench import tables
from bench.cases.epoch import Epoch
from bench.cases.operator import Build, MiniBatches, Operator, TwoHops
from bench.cases.tasks import Command, PairFeatures, Predict, Read


def cases(device):
    yield Operator("advogato", headline=True, memory=True)
    yield from (Operator("advogato", width=width) for width in (16, 32, 128, 256))
    yield from (Operator("advogato", channels=channels) for channels in (1, 4, 8))
    yield from (Operator("advogato", dtype=dtype) for dtype in ("bfloat16", "float16"))
    yield Operator("pgp", memory=True, large=True)
    yield Operator("epinions", memory=True, large=True)
    yield Operator("epinions", dtype="bfloat16", large=True)
    yield from (Operator(name) for name in ("star", "degree-2", "200-relations"))
    yield from (Operator(name, memory=True) for name in ("10k", "100k"))
    yield from (Operator(name, memory=True, large=True) for name in ("1M", "10M"))
    if device == "cuda":
        yield Operator("10M", dtype="bfloat16", large=True)

    yield TwoHops("10k", memory=True)
    yield from (TwoHops(name, memory=True, large=True) for name in ("30k", "advogato", "epinions"))

    for preset in "paper", "default":
        yield Epoch("advogato", preset)
        yield Epoch("epinions", preset, large=True)
        yield Epoch("pgp", preset, alone=True, memory=True)
    yield Epoch("advogato", "paper", rotation=False, memory=True, large=True)
    yield Epoch("100M" if device == "cuda" else "10M", alone=True, memory=True, large=True)

    yield MiniBatches("30k")
    yield from (Build(name) for name in ("advogato", "epinions"))
    yield Build("10M", large=True)
    yield PairFeatures("advogato")
    yield PairFeatures("epinions", large=True)
    yield Read("1M")
    yield Read("10M", large=True)
    yield Predict("advogato")
    yield Command("advogato")


def test_speed(benchmark, harness, case, contender):
    result = harness.measure(benchmark, case, contender)
    if result.need:
        pytest.skip(f"{case.title}: {contender} would need {tables.size(result.need)}")
