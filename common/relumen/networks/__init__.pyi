from .blind_denoiser import BlindDenoiser, DenoiserOutput, blur_within_mask
from .channels import compress_dynamic_range, stack_channels, to_channels_last
from .cross_attention import CrossAttention
from .dense_generator import DenseBlock, DenseGenerator, VolumeCritic
from .export import Exportable
from .flow_net import FlowNet
from .kernel_upsampler import KernelUpsampler
from .munet import MUNet
from .residual_net import ResidualNet
from .slice_discriminator import SliceDiscriminator
from .two_level_net import Block, TwoLevelNet
from .unet import LevelSize, UNetLevel, crop_like
from .vgg import load_vgg16, normalise_for_imagenet

__all__ = [
    "BlindDenoiser",
    "Block",
    "CrossAttention",
    "DenoiserOutput",
    "DenseBlock",
    "DenseGenerator",
    "Exportable",
    "FlowNet",
    "KernelUpsampler",
    "LevelSize",
    "MUNet",
    "ResidualNet",
    "SliceDiscriminator",
    "TwoLevelNet",
    "UNetLevel",
    "VolumeCritic",
    "blur_within_mask",
    "compress_dynamic_range",
    "crop_like",
    "load_vgg16",
    "normalise_for_imagenet",
    "stack_channels",
    "to_channels_last",
]
