"""Small data and settings, so that tests share their compiled programs."""

from dataclasses import replace

from edropout.data import Split
from edropout.data._images import with_provenance
from edropout.paper import RECIPES
from tests.data.samples import learnable

TINY = replace(
    RECIPES["mnist"],
    steps=12,
    batch_size=16,
    evaluations=3,
    dropout="standard",
    learning_rate=0.01,
    dtype="float32",
)


def images(shape=(28, 28, 1), train=64, test=37, classes=10, seed=0):
    splits = (Split(*split) for split in learnable(train, test, shape, classes, seed))
    return with_provenance("patterns", *splits, classes=classes, full_sizes=None, files=[])
