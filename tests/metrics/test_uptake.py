import pytest
import torch

from relumen.metrics.grades import GradeMetric
from relumen.metrics.uptake import UptakeMetric, bland_altman


def test_recoveries_are_ratios_of_regional_means_and_skip_absent_lesions():
    lesion = torch.zeros(2, 1, 8, 8, 8, dtype=torch.bool)
    lesion[0, :, 2:5, 2:5, 2:5] = True
    reference = 1 + 3.0 * lesion[:1].expand_as(lesion)
    image = torch.stack([1.25 + 1.75 * lesion[0], 1.25 * reference[1]])
    metric = UptakeMetric()
    assert metric(image, reference, lesion=lesion, background=~lesion).shape == (2, 4)
    assert list(metric.aggregate().values()) == pytest.approx([0.75, 1.25, 0.6, 1])


def test_bland_altman_gives_the_bias_and_its_limits():
    assert bland_altman([2, 4, 6], [1, 2, 3]) == pytest.approx((2, 0.04, 3.96))


def test_kappa_matches_known_confusion_matrix():
    # 35 of 50 agree, and 25 are expected to agree at random.
    pairs = torch.tensor([[1, 1]] * 20 + [[1, 0]] * 5 + [[0, 1]] * 10 + [[0, 0]] * 15)
    metric = GradeMetric()
    for batch in pairs.split(16):
        metric(*batch.T)
    assert metric.aggregate() == pytest.approx({"accuracy": 0.7, "kappa": 0.4})
