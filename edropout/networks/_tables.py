"""Tables 1-6 of the paper's supplement. To add a network, add an entry.

An activation that belongs before a max pooling stands after it. The two commute, and there it
has a quarter of the entries to work on.
"""

from edropout.networks._rows import (
    Activation,
    AveragePool,
    BatchNorm,
    Conv,
    Dense,
    Dropout,
    Local,
    MaxPool,
    Rnorm,
    Row,
    Table,
)


def _trunk(first_padding: int) -> tuple[Row, ...]:
    """The rows that Tables 2, 3 and 4 share."""
    return (
        Conv("conv1", filters=64, size=5, padding=first_padding, std=1e-4),
        MaxPool("pool1", size=3, stride=2),
        Activation(),
        Rnorm("rnorm1"),
        Conv("conv2", filters=64, size=5, padding=2),
        Activation(),
        Rnorm("rnorm2"),
        MaxPool("pool2", size=3, stride=2),
        Local("local3", filters=64, size=3, padding=1, std=0.04),
        Activation(),
        Local("local4", filters=32, size=3, padding=1, std=0.04),
        Activation(),
    )


TABLES: dict[str, Table] = {
    # Table 1. It lists a 28x28 input, but only 24x24 gives its 21x21 output of conv1.
    "mnist": Table(
        side=24,
        rows=(
            Conv("conv1", filters=32, size=4, padding=0),
            MaxPool("pool1", size=2, stride=2),
            Activation(),
            Conv("conv2", filters=64, size=5, padding=0),
            MaxPool("pool2", size=3, stride=3),
            Activation(),
            Dense("fc1", units=150),
            Activation(),
            Dropout(),
            Dense("fc2"),
        ),
    ),
    # Table 2
    "svhn": Table(
        side=28,
        rows=(
            *_trunk(first_padding=0),
            Dropout(),
            Dense("fc1", units=512),
            Activation(),
            Dense("fc10"),
        ),
    ),
    # Table 3
    "cifar10": Table(
        side=24,
        rows=(
            *_trunk(first_padding=2),
            Dropout(),
            Dense("fc1", units=128),
            Activation(),
            Dense("fc10"),
        ),
    ),
    # Table 4
    "cifar100": Table(
        side=32,
        rows=(
            *_trunk(first_padding=2),
            Dense("fc1", units=128),
            Activation(),
            Dropout(),
            Dense("fc2", units=128),
            Activation(),
            Dense("fc100"),
        ),
    ),
    # Tables 5 and 6
    "batchnorm": Table(
        side=32,
        rows=(
            Conv("conv1", filters=32, size=5, padding=2, std=1e-4),
            MaxPool("pool1", size=3, stride=2),
            BatchNorm("bn1"),
            Activation(),
            Conv("conv2", filters=32, size=5, padding=2),
            BatchNorm("bn2"),
            Activation(),
            AveragePool("pool2", size=3, stride=2),
            Conv("conv3", filters=64, size=5, padding=2),
            BatchNorm("bn3"),
            Activation(),
            Dropout(),
            AveragePool("pool3", size=3, stride=2),
            Dense("fc1"),
        ),
    ),
}
"""The paper's networks, by name: `mnist`, `svhn`, `cifar10`, `cifar100` and `batchnorm`."""
