"""Tables 1-6 of the paper's supplement, and their rows. To add a network, add an entry.

`std` is the deviation of a layer's initial Gaussian weights. An activation that belongs before a
max pooling stands after it. The two commute, and there it has a quarter of the entries to work on.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class _Filters:
    name: str
    filters: int
    size: int
    padding: int
    std: float = 0.01


class Conv(_Filters):
    """A convolution of stride 1."""


class Local(_Filters):
    """A convolution of stride 1 whose weights and biases differ at each position."""


@dataclass(frozen=True)
class Dense:
    """A fully connected layer. Without `units` it has one for each class."""

    name: str
    units: int | None = None
    std: float = 0.01


@dataclass(frozen=True)
class _Pool:
    name: str
    size: int
    stride: int


class MaxPool(_Pool):
    """The largest value of each window; the output's size is rounded up."""


class AveragePool(_Pool):
    """The mean of the part of each window that is inside; the output's size is rounded up."""


@dataclass(frozen=True)
class Rnorm:
    """Response normalisation across channels."""

    name: str


@dataclass(frozen=True)
class BatchNorm:
    """Batch normalisation without scale or shift; skipped unless the network asks for it."""

    name: str


@dataclass(frozen=True)
class Activation:
    """The network's nonlinearity."""


@dataclass(frozen=True)
class Dropout:
    """Where the network's dropout acts."""


NotConv = Local | Dense | MaxPool | AveragePool | Rnorm | BatchNorm | Activation | Dropout
Row = Conv | NotConv


@dataclass(frozen=True)
class Table:
    """A network as data.

    Attributes:
        side: The height and width of its square input, in pixels.
        rows: Its layers, in order.

    Examples:
        >>> from edropout.networks import TABLES
        >>> TABLES["mnist"].side, TABLES["mnist"].rows[0]
        (24, Conv(name='conv1', filters=32, size=4, padding=0, std=0.01))
    """

    side: int
    rows: tuple[Row, ...]

    @property
    def has_batch_norm(self) -> bool:
        """Whether `batch_norm=True` has any row to switch on."""
        return any(isinstance(row, BatchNorm) for row in self.rows)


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
