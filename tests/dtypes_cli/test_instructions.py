import pytest

import dtypes


def test_the_list_shows_types_scales_and_evidence(cli):
    text = " ".join(cli.run("instructions sm_120a -a fp4 --shape m16n8k64").stdout.split())
    name = "kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3"
    assert f"{name} 16x8x64 FP4 FP4 Float UE4M3/16 published" in text


def test_a_bare_fp8_is_the_targets(cli):
    rows = cli.rows("instructions gfx942 -a fp8 -b bf8")
    assert rows[1][0] == "v_mfma_f32_32x32x16_fp8_bf8"
    assert "32x32x16 FP8_FNUZ BF8_FNUZ Float - published" in cli.prose("instructions gfx942 -a fp8")


def test_only_json_lists_every_width_of_wgmma(cli):
    line = "instructions sm_90 -a half -c half --family wgmma"
    assert cli.text(line).count("wgmma.mma_async") == 1
    assert "--json lists them all" in cli.prose(line)
    listed = cli.json(line)
    assert [each["shape"] for each in listed] == [[64, n, 16] for n in range(256, 0, -8)]
    assert (listed[0]["accumulator"], listed[0]["scale"]) == ("Half", None)


def test_a_lane_map(cli):
    line = "instructions sm_80 -a half --shape 16x8x8 --map a"
    assert "9 4:1 4:1+16 5:1 5:1+16 6:1 6:1+16 7:1 7:1+16" in cli.prose(line)
    assert cli.json(line)["places"][9][3] == [5, 1, 16]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sm_91", "choose from gfx908"),
        ("sm_75 -a bf16", "it multiplies Half, Int8"),
        ("sm_80 --family wgmma", "use mma"),
        ("sm_80 -a tf32 --shape 8x8x8", "use 16x8x8, 16x8x4"),
        ("sm_90 -a half --map b", "shared memory"),
    ],
)
def test_what_cannot_be_shown_is_refused_with_what_can(cli, line, message):
    assert message in cli.error(f"instructions {line}")


@pytest.mark.parametrize("target", dtypes.targets(), ids=str)
def test_every_target_is_listed(cli, target):
    assert target.instructions()[0].name in cli.run(f"instructions {target}").stdout
