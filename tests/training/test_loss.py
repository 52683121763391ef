import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from monai_mvfusion.networks.finder import AIR
from monai_mvfusion.training import BreastLoss, ClassFocalLoss

NO_BOX = [0.0, 0, 0, 0]


@given(seed=st.integers(0, 99), gamma=st.sampled_from([0, 1, 2, 3.5]), alpha=st.sampled_from([None, 0.25, 0.8]))
def test_focal_loss_equals_its_formula(seed, gamma, alpha):
    rng = np.random.default_rng(seed)
    logits, labels = 3 * rng.standard_normal((7, 2)), rng.integers(0, 2, 7)
    p_t = (np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True))[np.arange(7), labels]
    alpha_t = 1 if alpha is None else np.where(labels == 1, alpha, 1 - alpha)
    loss = ClassFocalLoss(gamma=gamma, alpha=alpha)(torch.tensor(logits), torch.tensor(labels))
    assert loss.item() == pytest.approx(np.mean(-alpha_t * (1 - p_t) ** gamma * np.log(p_t)), rel=1e-4)


def pull_on(maps, label, cc_box, mlo_box):
    """The loss of one breast, and where it wants each of the scores `[2, h, w]` to go."""
    maps = maps[None].clone().requires_grad_()
    target = torch.tensor([label]), torch.tensor([[[cc_box], [mlo_box]]])
    loss = BreastLoss(ClassFocalLoss())((torch.zeros(1, 2), maps), target)
    return loss, -torch.autograd.grad(loss, maps)[0][0]


def test_without_a_finder_it_is_the_loss_of_the_classes():
    logits, labels = torch.tensor([[0.0, 1], [2, 0]]), torch.tensor([1, 1])
    loss = BreastLoss(ClassFocalLoss())((logits, None), (labels, torch.ones(2, 2, 1, 4)))
    assert loss == ClassFocalLoss()(logits, labels)


@pytest.mark.parametrize("label", [0, 1])
def test_a_box_raises_the_scores_inside_it_and_lowers_the_rest(label):
    cc, _ = pull_on(torch.full((2, 20, 10), -5.0), label, [0.2, 0.6, 0.5, 0.75], NO_BOX)[1]
    assert divmod(cc.argmax().item(), 10) == (13, 3) and cc[13, 3] > 0
    assert (cc[:9] < 0).all() and (cc[:, 8:] < 0).all()


def test_a_view_without_a_box_follows_the_label_and_is_not_taken_for_normal():
    maps = torch.full((2, 20, 10), -5.0)
    for cc_box in (NO_BOX, [0.2, 0.6, 0.5, 0.75]):
        assert (pull_on(maps, 1, cc_box, NO_BOX)[1][1] > 0).all()
        assert (pull_on(maps, 0, cc_box, NO_BOX)[1][1] < 0).all()


@given(
    corner=st.tuples(st.floats(-2, 2), st.floats(-2, 2)),
    side=st.sampled_from([0, 1e-4, 0.1, 5]),
    tissue=st.sampled_from([0, 1, 3, 6]),
    spread=st.sampled_from([0, 1, 100]),
    label=st.integers(0, 1),
)
def test_the_loss_is_finite_for_empty_views_and_boxes_out_of_frame(corner, side, tissue, spread, label):
    maps = spread * torch.randn(2, 8, 6, generator=torch.Generator().manual_seed(0))
    maps[0, :, tissue:] = AIR
    loss, pull = pull_on(maps, label, [*corner, corner[0] + side, corner[1] + side], NO_BOX)
    assert loss.isfinite() and pull.isfinite().all()
