"""The built-in networks. Each is an ordinary module that takes a row's shape and an output size.

Name one with `net="mlp"`, `"lenet5"` or `"resnet20"`, and its inputs are standardised for you.
"""

from dubito.nets.lenet import LeNet5
from dubito.nets.mlp import MLP, ImageMLP
from dubito.nets.resnet import ResNet20

__all__ = ["MLP", "ImageMLP", "LeNet5", "ResNet20"]
