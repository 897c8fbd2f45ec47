"""A small part of the campaign in `benchmarks/`: each fault once, and as many sound products."""

import importlib
from pathlib import Path

import pytest

from tests.weights import weights_path


@pytest.fixture
def campaign(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    return importlib.import_module("matmul_campaign")


def check(campaign, products):
    tally = campaign.score(products)
    sound, faulty = tally["sound"], tally["faulty"]
    assert sound["explain_matmul"] == sound["matmul_tolerance"] == sound["products"] > 0
    assert faulty["explain_matmul"] == faulty["named"] == faulty["products"] > 0


def test_every_fault_is_named(campaign):
    seeds = range(len(campaign.cases.FAULTS))
    check(campaign, campaign.host_products(seeds, None, ("blas", "pairwise"), depths=(96, 288)))


@pytest.mark.peers
def test_with_torch_and_trained_weights(campaign):
    import conversions

    weights = conversions.TensorFile(weights_path())["encoder.layer.0.output.dense.weight"].ravel()
    check(campaign, campaign.host_products(range(100, 108), weights, ("blas", "torch"), (1024,)))
