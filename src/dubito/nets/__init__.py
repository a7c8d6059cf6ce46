"""The built-in networks. Each is an ordinary module that takes a row's shape and an output size.

Name one with `net="mlp"`, `"lenet5"`, `"resnet20"` or `"unet"`, and its inputs are standardised.
"""

from dubito.nets.lenet import LeNet5
from dubito.nets.mlp import MLP, ImageMLP
from dubito.nets.resnet import ResNet20
from dubito.nets.unet import UNet

__all__ = ["MLP", "ImageMLP", "LeNet5", "ResNet20", "UNet"]
