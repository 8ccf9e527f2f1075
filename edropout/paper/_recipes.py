"""How each of the paper's networks is trained. To add a recipe, add an entry to `RECIPES`."""

from dataclasses import replace

from edropout._errors import InputError
from edropout.training import Settings

_LOCAL_NETWORK = Settings(image_size=32, bias_factor=2.0, decay_local=0.004, decay_fc=0.004)

RECIPES = {
    # With these pixels, up to 255, evolutional dropout silences every unit at step size 0.01.
    "mnist": Settings(learning_rate=0.003, shift=2),
    "svhn": replace(
        _LOCAL_NETWORK, network="svhn", dataset="svhn", steps=22_880, initializer="he", shift=2
    ),
    "cifar10": replace(
        _LOCAL_NETWORK,
        network="cifar10",
        dataset="cifar10",
        steps=39_000,
        initializer="he",
        shift=4,
        flip=True,
    ),
    "cifar100": replace(
        _LOCAL_NETWORK,
        network="cifar100",
        dataset="cifar100",
        steps=15_600,
        learning_rate=0.02,
        evaluations=40,
    ),
    "batchnorm": Settings(
        network="batchnorm",
        dataset="cifar10",
        steps=15_600,
        image_size=32,
        initializer="he",
        bias_factor=2.0,
        decay_conv=0.004,
        decay_fc=0.004,
    ),
}


def find_recipe(name: str) -> Settings:
    if name not in RECIPES:
        raise InputError(f"There is no recipe {name!r}. Choose from: {', '.join(RECIPES)}.")
    return RECIPES[name]
