"""The parts that a detector's file may hold, by their names in it."""

from detector.core.archive import Kinds
from detector.features.learned import Learned
from detector.features.pyramid import Pyramid
from detector.features.table import EXTRACTORS
from detector.learn.cascade import Cascade
from detector.learn.kernel_svm import IntersectionSvm, KernelSvm
from detector.learn.kernels import Kernel
from detector.learn.linear import Linear
from detector.learn.perceptron import Perceptron
from detector.model.second_look import CropFeatures, SecondLook
from detector.model.stages import BoxRegressor, Rescorer
from detector.model.template import Template, Window
from detector.model.windows import Picks
from detector.network.layers import Conv, Network

PARTS: Kinds = {
    **EXTRACTORS,
    "pyramid": Pyramid,
    "template": Template,
    "window": Window,
    "linear": Linear,
    "cascade": Cascade,
    "picks": Picks,
    "rescorer": Rescorer,
    "kernel": Kernel,
    "kernel-svm": KernelSvm,
    "intersection-svm": IntersectionSvm,
    "box-regressor": BoxRegressor,
    "network": Network,
    "convolution": Conv,
    "learned": Learned,
    "crop-features": CropFeatures,
    "perceptron": Perceptron,
    "second-look": SecondLook,
}
