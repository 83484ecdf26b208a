"""What we rely on in other libraries beyond their documented interfaces.

A failure here means that a new release changed it. The test's name starts with the file to mend.
"""

import importlib

import numpy as np
import pytest
import torch


def adapter(name):
    try:
        return importlib.import_module(f"scar_models.{name}")
    except ImportError as error:
        pytest.fail(f"A library moved a name that scar_models.{name} uses: {error}")


@pytest.fixture(scope="module")
def data():
    """Column 1 is twice column 0, with noise; column 2 is apart."""
    noise = np.random.default_rng(0).uniform(-1, 1, (400, 3))
    return noise + np.outer(noise[:, 0], [0, 2, 0])


def test_ges_library_gets_its_graph_operations():
    ges = adapter("discovery.ges_library")
    undirected = ges.equivalence_class(ges.insert(np.zeros((3, 3)), 0, 1, []))
    assert np.argwhere(undirected).tolist() == [[0, 1], [1, 0]]
    assert np.count_nonzero(ges.any_dag(undirected)) == 1
    assert ges.colliders(ges.insert(undirected, 2, 1, [0])) == {(0, 1, 2)}
    square = np.roll(np.eye(4), 1, 0)
    with pytest.raises(ValueError, match="extension"):
        ges.any_dag(square + square.T)


def test_ges_library_gets_its_score_and_backward_phase(data):
    ges = adapter("discovery.ges_library")
    score = ges.bic_score(data)
    assert score.local_score(1, frozenset({0})) > score.local_score(1, frozenset())
    left = ges.backward(score, 1 - np.eye(3), ges.equivalence_class)
    assert np.argwhere(left).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("edge", [(0, 1), (1, 0)])
def test_constraint_based_is_asked_by_causal_learn_which_edges_are_forbidden(data, edge):
    allowed = ~np.eye(3, dtype=bool)
    allowed[edge[::-1]] = False
    found = adapter("discovery.constraint_based").pc(data, allowed)
    assert np.argwhere(found).tolist() == [[*edge]]


def test_regression_based_gets_lingams_adaptive_lasso(data):
    weights = adapter("discovery.regression_based").predict_adaptive_lasso(data, [0, 2], 1)
    assert weights == pytest.approx([2, 0], abs=0.15)


def test_mechanisms_gets_a_flow_whose_forward_pass_gives_the_noise():
    torch.manual_seed(0)
    mechanism = adapter("augment.mechanisms").Continuous(1)
    values, context = torch.linspace(-12, 12, 2401), torch.ones(2401, 1)
    assert mechanism.log_prob(values, context).exp().sum().item() == pytest.approx(100, rel=0.01)
    restored = mechanism.predict(mechanism.abduct(values, context), context)
    assert torch.allclose(restored, values, atol=1e-4)
