"""VGG16 as far as its 4096 features, with ImageNet weights that the user supplies."""

import shutil
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from relumen.errors import RelumenError
from relumen.io.atomic import stage_files

REPOSITORY = "timm/vgg16.tv_in1k"
_BLOCKS = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)


class Vgg16Features(nn.Module):
    """Maps grey 224x224 images within [0, 1] to the activations of the second dense layer."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential()
        in_channels = 3
        for width, depth in _BLOCKS:
            for _ in range(depth):
                self.features.extend(
                    [nn.Conv2d(in_channels, width, 3, padding=1), nn.ReLU(inplace=True)]
                )
                in_channels = width
            self.features.append(nn.MaxPool2d(2))
        self.pre_logits = nn.ModuleDict(
            {"fc1": nn.Linear(512 * 7 * 7, 4096), "fc2": nn.Linear(4096, 4096)}
        )

    def forward(self, images: Tensor) -> Tensor:
        hidden = self.features(normalise_for_imagenet(images)).flatten(1)
        hidden = self.pre_logits["fc1"](hidden).relu()
        features: Tensor = self.pre_logits["fc2"](hidden).relu()
        return features


def normalise_for_imagenet(grey: Tensor) -> Tensor:
    """Convert grey images in [0, 1] to three channels with ImageNet's normalisation."""
    mean, std = grey.new_tensor([_IMAGENET_MEAN, _IMAGENET_STD])[..., None, None]
    colour: Tensor = (grey - mean) / std
    return colour.contiguous(memory_format=torch.channels_last)


def load_vgg16(path: Path) -> Vgg16Features:
    """Read timm's safetensors file, which stores the dense layers as convolutions."""
    with torch.device("meta"):
        network = Vgg16Features()
    try:
        stored = load_file(path)
        state = {
            name: stored[name].reshape(template.shape)
            for name, template in network.state_dict().items()
        }
    except (OSError, SafetensorError, KeyError, RuntimeError) as error:
        raise RelumenError(
            f"{path}: cannot be read as the safetensors of {REPOSITORY}: {error}"
        ) from error
    network.load_state_dict(state, assign=True)
    return network.eval().requires_grad_(False)


def fetch_vgg16(path: Path) -> None:
    """Download the weights, 553 MB, from Hugging Face."""
    from huggingface_hub import hf_hub_download

    with stage_files(path.parent) as staging_directory:
        download_directory = staging_directory / "download"
        try:
            download = hf_hub_download(
                REPOSITORY, "model.safetensors", local_dir=download_directory
            )
            Path(download).rename(staging_directory / path.name)
        except Exception as error:  # the hub's client and its HTTP library raise many types
            raise RelumenError(f"{REPOSITORY}: cannot be downloaded: {error}") from error
        shutil.rmtree(download_directory)
