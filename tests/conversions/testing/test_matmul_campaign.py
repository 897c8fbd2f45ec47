"""A small part of the campaign: each fault once, and as many sound products."""

import pytest

from tests.campaigns import matmul_campaign as campaign
from tests.weights import weights_path


def check(products):
    tally = campaign.score(products)
    sound, faulty = tally["sound"], tally["faulty"]
    assert sound["explain_matmul"] == sound["matmul_tolerance"] == sound["products"] > 0
    assert faulty["explain_matmul"] == faulty["named"] == faulty["products"] > 0


def test_every_fault_is_named():
    seeds = range(len(campaign.cases.FAULTS))
    check(campaign.host_products(seeds, None, ("blas", "pairwise"), depths=(96, 288)))


@pytest.mark.peers
def test_with_torch_and_trained_weights():
    import conversions

    weights = conversions.TensorFile(weights_path())["encoder.layer.0.output.dense.weight"].ravel()
    check(campaign.host_products(range(100, 108), weights, ("blas", "torch"), (1024,)))
