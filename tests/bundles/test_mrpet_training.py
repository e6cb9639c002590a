import csv
import json

import nibabel
import pytest
import torch
from monai.bundle import ConfigParser

import relumen
from relumen import RelumenError
from relumen.bundle.loader import find_bundle_root
from relumen.cli import main
from relumen.errors import find_cause
from relumen.io.raw.cfl import read_cfl
from relumen.io.weights import read_tensors
from relumen.losses import perceptual
from relumen.mrpet.models.paper import PaperNetwork
from relumen.mrpet.training.image_losses import compute_l1_loss
from relumen.mrpet.training.training_model import TrainingModel
from relumen.networks.vgg import Vgg16Features

SMALL_NETWORK = {"network_def::attention_layers": 2, "network_def::dense_blocks": 1}


@pytest.fixture
def random_vgg(monkeypatch):
    with torch.device("meta"):
        vgg = Vgg16Features()
    vgg.features = vgg.features[:16].to_empty(device="cpu").requires_grad_(False)
    for parameter in vgg.features.parameters():
        parameter.normal_(0, 0.03)
    monkeypatch.setattr(perceptual, "load_vgg16", lambda _: vgg)


def read_history(output_directory):
    return read_tensors(output_directory / "checkpoint.pt")["parts"]["curriculum"]["history"]


def find_changed_modules(before, after):
    return {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}


def test_stages_update_their_trainable_modules_and_sample_counts(
    run_mrpet, stroke_cohort, tmp_path, caplog
):
    run_mrpet("train", "smoke", dataset_dir=stroke_cohort, output_dir=tmp_path)
    assert "The VGG loss is disabled" in caplog.text
    first, second, third = (
        read_tensors(tmp_path / f"models/{stage}.pt") for stage in read_history(tmp_path)
    )
    assert find_changed_modules(first, second) == {"mr", "upscaler", "pet", "seen"}
    assert find_changed_modules(second, third) == {"heads", "seen"}
    network = relumen.load("mrpet_vascular", weights=tmp_path / "models/model.pt").network
    expected = {"mr_pieces": 4, "pet_pieces": 4, "simulated_labels": 2, "real_labels": 0}
    assert network.trained_on == expected


def test_mr_fine_tuning_updates_only_mr_and_exports_learned_masks(
    run_mrpet, stroke_cohort, tmp_path
):
    settings = {"parts": "mr", "finetune_from": "default", "learn_sampling": True, "batch_size": 2}
    run_mrpet("train", "smoke", dataset_dir=stroke_cohort, output_dir=tmp_path, **settings)
    assert list(read_history(tmp_path)) == ["pixel", "adversarial"]
    shipped = read_tensors(find_bundle_root("mrpet_vascular") / "models/model.pt")
    tuned = read_tensors(tmp_path / "models/model.pt")
    assert find_changed_modules(shipped, tuned) == {"mr", "upscaler", "seen"}
    assert tuned["mr.context.levels.upsample.weight"].any()
    command = ["mrpet-mask", str(tmp_path / "checkpoint.pt"), "-o", str(tmp_path), "--views=96"]
    assert main([*command, "--shape", "180", "100", "--acceleration", "6"]) == 0
    mask = read_cfl(tmp_path / "mask.cfl")
    assert mask.shape == (1, 1, 180, 100) and mask.sum() == 3000
    assert len(set(json.loads((tmp_path / "views.json").read_text()))) == 48


def test_paper_preset_requires_vgg_weights(run_mrpet, stroke_cohort, tmp_path):
    with pytest.raises(RuntimeError) as raised:
        run_mrpet(
            "train",
            "paper",
            "smoke",
            dataset_dir=stroke_cohort,
            output_dir=tmp_path,
            **SMALL_NETWORK,
        )
    assert "vgg_weights: required by this preset" in str(find_cause(raised.value))


@pytest.mark.usefixtures("random_vgg")
def test_paper_preset_trains_all_stages_and_predicts(run_mrpet, stroke_cohort, tmp_path):
    settings = {"pet_upsampling": True, **SMALL_NETWORK}
    run_mrpet(
        "train",
        "paper",
        "smoke",
        dataset_dir=stroke_cohort,
        output_dir=tmp_path,
        vgg_weights="a",
        **settings,
    )
    (metrics,) = read_history(tmp_path)["task"]
    assert all(metrics[loss_name] > 0 for loss_name in ("pixel", "vgg", "topology", "task"))
    learned = read_tensors(tmp_path / "checkpoint.pt")["parts"]["averaged"]
    assert learned["sampling.view_odds"].any()
    case = stroke_cohort / "test/test000"
    weights = tmp_path / "models/model.pt"
    run_mrpet(
        "inference",
        "paper",
        dataset_dir=case,
        output_dir=tmp_path,
        weights=weights,
        mra_upscale=2,
        **settings,
    )
    result, reference = (
        nibabel.load(p)
        for p in (tmp_path / "test000/test000_mra.nii.gz", case / "reference_mra.nii.gz")
    )
    assert result.shape == reference.shape
    assert result.get_fdata().mean() == pytest.approx(reference.get_fdata().mean(), rel=0.1)


@pytest.fixture(scope="module")
def joint_batch(stroke_cohort):
    parser = ConfigParser()
    parser.read_config(
        [
            find_bundle_root("mrpet_vascular") / f"configs/{n}.yaml"
            for n in ("train", "paper", "smoke")
        ]
    )
    parser.update({"dataset_dir": str(stroke_cohort), "parts": "joint"})
    samples = parser.get_parsed_content("validation_dataset")
    candidates = (samples[index] for index in range(20))
    raw = next(sample for sample in candidates if "counts" in sample and not sample["mask"].all())
    batch = parser.get_parsed_content("mr_simulator")(torch.utils.data.default_collate([raw]))
    return batch, parser.get_parsed_content("pet_samples").scanner


def test_paper_network_has_gradients_in_every_layer(joint_batch):
    batch, scanner = joint_batch
    network = PaperNetwork()
    assert 42e6 < sum(parameter.numel() for parameter in network.parameters()) < 52e6
    model = TrainingModel(network, scanner)
    optimizer = torch.optim.SGD(network.parameters(), 1e-3)
    for _ in range(2):  # the output layers start at zero, and pass no gradient at first
        compute_l1_loss(model(batch), batch).backward()
        optimizer.step()
    weights = [
        p for n, p in network.named_parameters() if n.endswith("weight") and "heads" not in n
    ]
    assert all(weight.grad.isfinite().all() and weight.grad.any() for weight in weights)


@pytest.mark.parametrize("switch", ["hankel", "attention", "consistency", "poisson"])
def test_each_paper_network_option_changes_output(joint_batch, switch):
    batch, scanner = joint_batch
    enabled, disabled = (
        PaperNetwork(attention_layers=1, dense_blocks=1, **{switch: state})
        for state in (True, False)
    )
    for head in (enabled.mr_head, enabled.pet_head):
        torch.nn.init.normal_(head.weight, std=1e-3)
    disabled.load_state_dict(enabled.state_dict(), strict=False)
    first, second = (TrainingModel(network, scanner)(batch) for network in (enabled, disabled))
    assert second["pet"].isfinite().all() and not torch.allclose(first["pet"], second["pet"])
    assert torch.allclose(first["mra"], second["mra"]) == (switch == "poisson")


def test_evaluation_scores_each_scan_and_writes_findings(run_mrpet, stroke_cohort, tmp_path):
    run_mrpet(
        "evaluate", dataset_dir=stroke_cohort / "test", output_dir=tmp_path, accelerations=[3, 6]
    )
    with (tmp_path / "summary.csv").open() as file:
        means = {(row["scan"], row["figure"]): float(row["mean"]) for row in csv.DictReader(file)}
    assert means["R3", "psnr"] > means["R6", "psnr"] > 20 and 0 < means["R3", "cldice"] <= 1
    assert means["pet", "background_recovery"] == pytest.approx(1, abs=0.05)
    assert "occlusion_auroc" in (tmp_path / "tasks.csv").read_text()
    assert (
        "simulated" in json.loads((tmp_path / "test001/test001_findings.json").read_text())["note"]
    )


def test_dataset_without_pet_raises_error_naming_modality(run_mrpet, stroke_cohort, tmp_path):
    for subject in "ab":
        (tmp_path / subject).mkdir()
        (tmp_path / subject / "reference_mra.nii.gz").symlink_to(
            stroke_cohort / "test/test000/reference_mra.nii.gz"
        )
    with pytest.raises(RuntimeError) as raised:
        run_mrpet("train", "smoke", dataset_dir=tmp_path, output_dir=tmp_path / "out")
    error = find_cause(raised.value)
    assert isinstance(error, RelumenError)
    assert "no case for pet" in str(error)
