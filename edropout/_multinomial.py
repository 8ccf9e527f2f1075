"""Exact multinomial counts, in integer arithmetic.

The probabilities become whole shares of 2^31 tickets, and a draw is one random ticket. A float32
CDF would not do: it is not monotone, so it draws dead features and misses live ones.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from edropout._probabilities import relative_to_largest

TICKET_BITS = 31
TICKETS = 2**TICKET_BITS

# Held back in the first round of sharing, so that float32 error never hands out too many.
_RESERVE = 2.0**-11


def draw(key: Array, probs: Array, k: int, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """Return counts of shape `shape + (d,)`, and each feature's expected count."""
    shares = share_tickets(probs)
    tickets = jax.random.bits(key, (*shape, k), jnp.uint32) >> (32 - TICKET_BITS)
    owners = lax.platform_dependent(shares, tickets, cpu=owners_by_alias, default=owners_by_search)
    return _tally(owners, probs.size), shares.astype(probs.dtype) * (k / TICKETS)


def share_tickets(probs: Array) -> Array:
    """Split all the tickets in proportion to `probs`, at least one to each live feature."""
    relative = relative_to_largest(probs)
    budget = TICKETS * (1 - _RESERVE) - probs.size
    ends = jnp.cumsum(jnp.ceil(relative * (budget / relative.sum())).astype(jnp.uint32))
    # The rest is spread in proportion too. A rounded product is monotone, so no share shrinks.
    given, everything = ends[-1], jnp.uint32(TICKETS)
    rest = everything - given
    bonus = ends.astype(probs.dtype) * (rest.astype(probs.dtype) / given.astype(probs.dtype))
    ends = jnp.where(ends == given, everything, ends + jnp.minimum(bonus.astype(jnp.uint32), rest))
    return jnp.diff(ends, prepend=jnp.uint32(0))


def owners_by_search(shares: Array, tickets: Array) -> Array:
    """Find each ticket's feature by bisection: few kernels, which suits accelerators."""
    ends = jnp.cumsum(shares)
    return jnp.searchsorted(ends, tickets, side="right", method="scan_unrolled").astype(jnp.int32)


def owners_by_alias(shares: Array, tickets: Array) -> Array:
    """Find each ticket's feature with one look-up in Walker's alias table, which suits CPUs."""
    cell_bits = (shares.size - 1).bit_length()
    offset_bits = TICKET_BITS - cell_bits
    kept, alias = _alias_table(jnp.pad(shares, (0, 2**cell_bits - shares.size)), 2**offset_bits)
    # The barrier stops XLA from rebuilding the table inside every draw.
    table = lax.optimization_barrier(kept << cell_bits | alias)
    cell, offset = tickets >> offset_bits, tickets & jnp.uint32(2**offset_bits - 1)
    entry = table.at[cell].get(mode="promise_in_bounds")
    return jnp.where(offset < entry >> cell_bits, cell, entry % 2**cell_bits).astype(jnp.int32)


def _alias_table(shares: Array, cell_size: int) -> tuple[Array, Array]:
    """Return how many tickets of each cell its own feature keeps, and who has the others.

    Lay the light cells' deficits end to end, and likewise the heavy cells' surpluses. A light cell
    is filled by the heavy one whose surplus covers the start of its deficit. That may overdraw the
    heavy cell, which the next heavy one then fills.
    """
    capacity = jnp.uint32(cell_size)
    own = jnp.minimum(shares, capacity)
    deficit, surplus = capacity - own, shares - own
    deficit_end, surplus_end = jnp.cumsum(jnp.stack([deficit, surplus]), axis=1)
    heavy = surplus > 0
    start = jnp.where(heavy, surplus_end, deficit_end - deficit)
    alias = jnp.minimum(_first_above(surplus_end, start), shares.size - 1)
    last_filled = _first_above(deficit_end, surplus_end - 1)
    overdraft = deficit_end.at[last_filled].get(mode="promise_in_bounds") - surplus_end
    return jnp.where(heavy, capacity - overdraft, own), alias


def _first_above(ascending: Array, values: Array) -> Array:
    """Bisect an array whose length is a power of two; the last index if nothing is above."""

    def halve(level: Array, low: Array) -> Array:
        step = jnp.uint32(ascending.size // 2) >> level.astype(jnp.uint32)
        probe = ascending.at[low + step - 1].get(mode="promise_in_bounds")
        return jnp.where(probe <= values, low + step, low)

    return lax.fori_loop(0, ascending.size.bit_length() - 1, halve, jnp.zeros_like(values))


def _tally(owners: Array, features: int) -> Array:
    """Count the last axis's values. Batch axes stay apart, so that they stay sharded."""
    # Narrow counters halve the memory that the scatter walks through.
    counter = jnp.uint16 if owners.shape[-1] < 2**16 else jnp.uint32

    def count(row: Array) -> Array:
        return jnp.zeros(features, counter).at[row].add(1, mode="promise_in_bounds")

    for _ in owners.shape[:-1]:
        count = jax.vmap(count)
    return count(owners)
