import h5py
import numpy as np
import torch

from relumen.cli import main
from relumen.flow.data.discovery import find_pairs
from relumen.flow.evaluation.metrics import compute_dice, score_frame
from relumen.flow.evaluation.samples import iterate_evaluation_samples
from relumen.transforms.upsampling import upsample_linear


def read_result(directory, name):
    with h5py.File(directory / name / f"{name}_sr.h5") as file:
        velocity = np.stack([file[key][0] for key in "uvw"])
        return torch.from_numpy(velocity), torch.from_numpy(file["mask"][0] > 0), file["dx"][()]


def test_aorta_error_is_below_aligned_trilinear_interpolation(public_data, tmp_path):
    directory = public_data / "flow/aorta_cfd"
    assert main(["flow", str(directory), "-o", str(tmp_path), "--no-magnitude"]) == 0
    assert [path.name for path in tmp_path.glob("*/")] == ["example_data"]
    (sample,) = iterate_evaluation_samples(*find_pairs(directory))
    scores, trilinear_scores = (
        score_frame(result, sample.reference, sample.lumen_mask)
        for result in (
            read_result(tmp_path, "example_data")[0],
            upsample_linear(sample.inputs["velocity"]),
        )
    )
    for region, trilinear_vnrmse in (("wall", 0.102), ("core", 0.021)):
        assert round(trilinear_scores[region]["vnrmse"], 3) == trilinear_vnrmse
        assert scores[region]["vnrmse"] < 0.9 * trilinear_vnrmse


def test_circle_of_willis_is_segmented_in_slow_frame(
    public_data, flow_bundle, run_bundle_process, tmp_path
):
    path = public_data / "flow/circle_of_willis/example_data_LR.h5"
    process = run_bundle_process(flow_bundle, path, tmp_path, "--use_magnitude", "False")
    assert process.returncode == 0, process.stderr
    velocity, mask, dx = read_result(tmp_path, "example_data_LR")
    with h5py.File(path) as file:
        lumen_mask = torch.from_numpy(file["mask"][()].squeeze() >= 0.5)
        np.testing.assert_array_equal(2 * dx, file["dx"])
        outside_speeds = velocity[:, ::2, ::2, ::2][:, ~lumen_mask].norm(dim=0)
        assert outside_speeds.mean() < 0.01 * np.min(file["low_venc"])
    assert compute_dice(mask[::2, ::2, ::2], lumen_mask) >= 0.7
