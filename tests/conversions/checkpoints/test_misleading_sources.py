"""Checkpoints whose arrays fit a convention, or none, and would give a wrong model in silence."""

import numpy as np
import pytest

from conversions.checkpoints import Checkpoint, convert, dequantize_file, inspect
from dtypes import InvalidValueError
from tests.conversions.checkpoints import samples as s
from tests.conversions.checkpoints.samples import E4M3, LAYER, NAME, Sample
from tests.conversions.checkpoints.test_conventions import CT, QUARK, assert_reads, label

HALVES, WORDS, SHORTS = np.ones(8, np.float16), np.ones((4, 8), np.int32), np.ones((4, 8), np.int16)
BYTES = np.ones((4, 8), np.uint8)
ONLINE = {"config_groups": {"v": {"apply": [{"location": "input"}]}}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def quark_with(**algorithm):
    return QUARK.saying(algo_config=[{"name": "awq"}, algorithm])


@pytest.mark.parametrize(
    ("layout", "key", "sample"),
    [
        ("gptq", "rotation", s.gptq(4).saying(rotation="hadamard")),
        ("gptq-v2", "rotation", s.gptq(4, "gptq_v2").saying(rotation="random")),
        ("gptq", "adapter", s.gptq(4).saying(adapter={"name": "lora", "rank": 32})),
        ("awq", "rotation", s.awq().saying(rotation="hadamard")),
        (CT, "transform_config", s.mxfp4(CT).saying(transform_config=ONLINE)),
        ("quark", "online_r1_rotation", quark_with(name="rotation", online_r1_rotation=True)),
        ("quark", "r4", quark_with(name="rotation", r4=True)),
        ("quark", "r4", QUARK.saying(algo_config={"name": "quarot", "r4": True})),
        ("quark", "online_config", quark_with(online_config={"online_rotation_layers": [LAYER]})),
        ("quark", "svdquant", quark_with(name="svdquant")),
    ],
    ids=label,
)
def test_weights_that_need_a_step_at_run_time(tmp_path, layout, key, sample):
    source, words = sample.write(tmp_path / "in"), rf"config\.json has .*{key}.*as the model runs"
    with pytest.raises(InvalidValueError, match=f"{words}.*layout='{layout}'"):
        Checkpoint(source).read(NAME)
    with pytest.raises(InvalidValueError, match=words):
        dequantize_file(source / "model.safetensors", "out.safetensors")
    assert_reads(Checkpoint(source, layout=layout), sample)
    for source_layout in (None, layout):
        with pytest.raises(InvalidValueError, match=words):
            convert(source, "out", "float32", source_layout=source_layout)


def test_a_rotation_in_gptqmodels_own_file(tmp_path):
    source = s.gptq(4).write(tmp_path / "in", config=False)
    s.write_json(source / "quantize_config.json", {"bits": 4, "rotation": "hadamard"})
    for source_layout in (None, "gptq"):
        with pytest.raises(InvalidValueError, match=r"quantize_config\.json has a rotation"):
            convert(source, "out", "float32", source_layout=source_layout)


@pytest.mark.parametrize(
    "sample",
    [
        s.gptq(4).saying(rotation=None, adapter=None),
        quark_with(name="rotation", r1=True, r2=True, r3=True, r4=False, online_r1_rotation=False),
    ],
)
def test_rotations_that_the_weights_do_not_need_are_no_obstacle(tmp_path, sample):
    convert(sample.write(tmp_path / "in"), "out", "float32")
    assert_reads(Checkpoint("out"), sample)


def symmetric_gptq(bits, version, stored):
    zeros = s.stream(np.full((3, 32), stored), bits, np.int32)
    return s.gptq(bits, version).changed(qzeros=zeros).saying(sym=True)


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize(("version", "other"), [("gptq", "gptq_v2"), ("gptq_v2", "gptq")])
def test_symmetric_gptq_under_the_other_versions_label(tmp_path, bits, version, other):
    sample = symmetric_gptq(bits, version, 2 ** (bits - 1) - (version == "gptq"))
    right = Checkpoint(sample.write(tmp_path / "right"))[NAME]
    assert (right.zero_points == 2 ** (bits - 1)).all()
    source, layout = sample.saying(checkpoint_format=other).write(tmp_path / "in"), version
    layout = layout.replace("_", "-")
    assert f"they fit layout='{layout}'" in str(inspect(source)[NAME].error)
    with pytest.raises(InvalidValueError, match=f"symmetric.*source_layout='{layout}'"):
        convert(source, "out", "float32")
    assert Checkpoint(source, layout=layout)[NAME] == right
    assert Checkpoint(source, layout=other)[NAME] != right


def test_symmetric_gptq_whose_zero_points_fit_neither_version(tmp_path):
    sample = s.gptq(4).saying(sym=True)
    with pytest.raises(InvalidValueError, match=r"symmetric.*neither.*layout='gptq' or"):
        Checkpoint(sample.write(tmp_path))[NAME]
    assert_reads(Checkpoint(tmp_path, layout="gptq"), sample)
    assert_reads(
        Checkpoint(sample.saying(dynamic={".*up": {"sym": False}}).write(tmp_path)), sample
    )


@pytest.mark.parametrize(
    ("name", "arrays"),
    [
        ("EXL3", {"trellis": np.ones((2, 2, 64), np.int16), "suh": HALVES, "svh": HALVES}),
        ("EXL3", {"trellis": np.ones((2, 2, 64), np.int16)}),
        ("EXL2", {"q_weight": WORDS, "q_invperm": WORDS[0], "q_scale": WORDS}),
        ("AQLM", {"codes": SHORTS, "codebooks": HALVES, "scales": HALVES}),
        ("HQQ", {"W_q": BYTES, "nbits": WORDS[0], "zero": HALVES}),
        ("HIGGS", {"weight": SHORTS, "scales": HALVES, "tables2": HALVES}),
        ("QuIP#", {"Qidxs": SHORTS, "SU": HALVES}),
        ("VPTQ", {"indices": WORDS, "centroids.weight": HALVES}),
        ("SpQR", {"dense_weights": np.ones(8, np.int64), "col_vals": WORDS[0]}),
        ("QQQ", {"B": WORDS, "s_channel": HALVES}),
        ("quanto", {"weight._data": np.ones((4, 8), E4M3), "weight._scale": HALVES}),
        ("quanto", {"weight._data._data": BYTES, "weight._scale": HALVES}),
        ("ParoQuant", s.awq().arrays | {"theta": HALVES, "pairs": SHORTS}),
        ("Quark", {"bias": np.ones(8, E4M3), "bias_scale": np.float32(2)}),
    ],
    ids=label,
)
def test_names_give_away_a_format_that_is_not_decoded(tmp_path, name, arrays):
    source = Sample(arrays, None).changed(norm=HALVES).write(tmp_path / "in")
    (error,) = (found.error for found in inspect(source).values() if found.error)
    assert all(words in str(error) for words in (name, LAYER, "layout='plain'"))
    with pytest.raises(InvalidValueError, match=name):
        convert(source, "out", "float32")
    assert not any(found.error for found in inspect(Checkpoint(source, layout="plain")).values())


def test_such_names_on_floats_or_without_their_companions_are_plain(tmp_path):
    arrays = {"codes": SHORTS, "indices": WORDS, "B": WORDS, "bias": HALVES, "bias_scale": HALVES}
    found = inspect(Sample(arrays, None).write(tmp_path))
    assert [each.info.layout for each in found.values()] == ["plain"] * len(arrays)
