"""Every instruction that MMA-Sim also models, on random and directed cases."""

import os
import re
import sysconfig

import numpy as np
import pytest

import dtypes
from conversions import decode, engines, pack
from tests.conversions.arithmetic.matrices import assert_values, computed, hard_case, tie_case

pytestmark = pytest.mark.peers

ARCHITECTURES = {
    "sm_70": "Volta",
    "sm_75": "Turing",
    "sm_80": "Ampere",
    "sm_86": "Ampere",
    "sm_89": "Ada Lovelace",
    "sm_90": "Hopper",
    "sm_100": "Blackwell",
    "sm_120": "RTX Blackwell",
    "gfx908": "CDNA1",
    "gfx90a": "CDNA2",
    "gfx942": "CDNA3",
}
PTX = {
    "Float": "f32",
    "TF32": "tf32",
    "Half": "f16",
    "BFloat16": "bf16",
    "FP8": "e4m3",
    "BF8": "e5m2",
    "FP6": "e2m3",
    "BF6": "e3m2",
    "FP4": "e2m1",
    "E8M0": "ue8m0",
    "UE4M3": "ue4m3",
}


@pytest.fixture(scope="module")
def simulators():
    import torch

    torch.set_num_threads(1)  # its tensors are so small that threads only wait for each other
    with pytest.MonkeyPatch.context() as patch:  # its import runs ninja
        patch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
        from mmasim.amd import sim as amd
        from mmasim.nv_ptx import sim as nvidia
    return {
        "mma": (nvidia.MMA, nvidia.MMABlockScale),
        "wgmma": (nvidia.WGMMA,),
        "tcgen05": (nvidia.TCGen05MMA, nvidia.TCGen05MMABlockScale),
        "mfma": (amd.MFMA,),
    }


def peer_name(instruction):
    name = instruction.name
    if instruction.family == "tcgen05":
        types = (instruction.accumulator, instruction.a, instruction.b, instruction.scale)
        name = "m{}n{}k{}.".format(*instruction.shape) + name[name.index("kind::") :]
        name = ".".join([name, *(PTX[each.name] for each in types if each)])
    name = re.sub(r"scale_vec::\dX", f"block{instruction.block}", name)
    return re.sub(r"^.*aligned\.|\.row\.col|\.block_scale|^v_mfma_", "", name)


def is_modelled(instruction, target):
    """MMA-Sim has no integers and no emulated forms, and Double's larger shapes only on Hopper."""
    if instruction.unit is None or instruction.accumulator is dtypes.DataType.Int32:
        return False
    if instruction.family == "mma" and instruction.products > 1:
        return target in ("sm_70", "sm_75")
    if instruction.family == "mma" and instruction.a is dtypes.DataType.Double:
        return instruction.shape == (8, 8, 4) or target == "sm_90"
    is_one_width = instruction.family != "wgmma" or instruction.shape[1] == 256
    return is_one_width and instruction.unit.kind != "widened"


def peer_product(peer, a, b, c):
    import torch

    def tensor(array, dtype):
        return torch.from_numpy(np.ascontiguousarray(array).view(np.uint8)).view(dtype)

    def elements(side, dtype):
        if side.dtype is dtypes.DataType.TF32:
            return tensor(decode(side.codes, side.dtype), dtype)
        if side.dtype is not dtypes.DataType.FP4:
            return tensor(side.codes, dtype)
        return tensor(pack(side.codes, side.dtype) if peer.k == 64 else side.codes << 2, dtype)

    arrays = [elements(a, peer.a_type), elements(b, peer.b_type).T, torch.tensor(c).to(peer.c_type)]
    if a.scale:
        arrays += [tensor(a.scales, peer.s_type), tensor(b.scales, peer.s_type).T]
    return peer(*arrays).numpy()


@pytest.mark.parametrize("target", ARCHITECTURES)
def test_the_bits_are_mmasims(simulators, target):
    instructions = [x for x in dtypes.target(target).instructions() if is_modelled(x, target)]
    assert instructions
    for seed, each in enumerate(instructions):
        peer = simulators[each.family][bool(each.scale)](ARCHITECTURES[target], peer_name(each))
        types = each.a, each.b, each.accumulator
        cases = [hard_case(seed, types, (48, 48, each.shape[2]), each.scale, each.block)]
        if each.accumulator is dtypes.DataType.Float and not each.scale:
            cases.append(tie_case(each.a, each.b, each.shape[2]))
        for case in cases:
            wanted = peer_product(peer, *case)
            for engine in engines():
                got = computed(*case, instruction=each, engine=engine)
                if target in ("gfx908", "gfx90a"):  # the sign of their zeros is not established
                    got, wanted = got + 0, wanted + 0
                assert_values(got, wanted)
                if each.unit.kind == "aligned":  # only there does it give a NaN the chip's bits
                    assert got.tobytes() == wanted.tobytes(), each
