"""What a table is made of. `std` is the deviation of a layer's initial Gaussian weights."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Conv:
    """A convolution of stride 1."""

    name: str
    filters: int
    size: int
    padding: int
    std: float = 0.01


@dataclass(frozen=True)
class Local:
    """A convolution of stride 1 whose weights and biases differ at each position."""

    name: str
    filters: int
    size: int
    padding: int
    std: float = 0.01


@dataclass(frozen=True)
class Dense:
    """A fully connected layer. Without `units` it has one for each class."""

    name: str
    units: int | None = None
    std: float = 0.01


@dataclass(frozen=True)
class MaxPool:
    """The largest value of each window; the output's size is rounded up."""

    name: str
    size: int
    stride: int


@dataclass(frozen=True)
class AveragePool:
    """The mean of the part of each window that is inside; the output's size is rounded up."""

    name: str
    size: int
    stride: int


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
