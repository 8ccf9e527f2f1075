"""The layers in the forms that a CPU runs fastest, most with gradients of their own."""

from edropout.networks._cpu._allocator import keep_freed_memory
from edropout.networks._cpu._convolution import convolve
from edropout.networks._cpu._local import one_by_one
from edropout.networks._cpu._pooling import gathering_max_pool, separable_sum_pool
from edropout.networks._cpu._rnorm import shifted_rnorm

__all__ = [
    "convolve",
    "gathering_max_pool",
    "keep_freed_memory",
    "one_by_one",
    "separable_sum_pool",
    "shifted_rnorm",
]
