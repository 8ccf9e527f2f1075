"""Exact multinomial counts, in integer arithmetic.

The probabilities become whole shares of 2^31 tickets, and a draw is one random ticket. A float32
CDF would not do: it is not monotone, so it draws dead features and misses live ones.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.tree_util import Partial

from edropout._core._numbers import Deferred, computed_once, running_sum
from edropout._core._threefry import random_words

TICKET_BITS = 31
TICKETS = 2**TICKET_BITS
_SPARE_BITS = 32 - TICKET_BITS

# Held back in the first round of sharing, so that float32 error never hands out too many.
_RESERVE = 2.0**-11

# A CPU's scatter needs 14 bytes of scratch for each ticket, so it takes a part of them at a time.
_ROUNDS = 4


def draw(key: Array, probs: Array, k: int, shape: tuple[int, ...]) -> tuple[Deferred, Array]:
    """Return deferred counts of shape `shape + (d,)`, and each feature's expected count."""
    shares = share_tickets(probs)
    # The table is built here, so that a second draw need not build it again. A TPU reads none.
    table = lax.platform_dependent(shares, tpu=_one_share_a_cell, default=_alias_table)

    # Traced once, and closed to differentiation, which would walk through every platform's form.
    @jax.custom_jvp
    @jax.jit
    def count(key: Array, shares: Array, table: Array) -> Array:
        def tickets(key: Array) -> Array:
            return computed_once(lambda key: random_words(key, (*shape, k)) >> _SPARE_BITS, key)

        def in_rounds(key: Array, table: Array) -> Array:
            return _count_in_rounds(table, shares.size, tickets(key))

        return lax.platform_dependent(
            cpu=lambda: computed_once(in_rounds, key, table).astype(jnp.int32),
            tpu=lambda: count_by_sorting(shares, lax.optimization_barrier(tickets(key))),
            default=lambda: _count_at_once(table, shares.size, tickets(key)),
        )

    count.defjvps(None, None, None)
    return Partial(count, key, shares, table), shares.astype(probs.dtype) * (k / TICKETS)


def share_tickets(probs: Array) -> Array:
    """Split all the tickets in proportion to `probs`, at least one to each live feature."""
    budget = TICKETS * (1 - _RESERVE) - probs.size
    ends = _running_sum(jnp.ceil(probs * budget).astype(jnp.uint32))
    # The rest is spread in proportion too. A rounded product is monotone, so no share shrinks.
    given, everything = ends[-1], jnp.uint32(TICKETS)
    rest = everything - given
    bonus = ends.astype(probs.dtype) * (rest.astype(probs.dtype) / given.astype(probs.dtype))
    ends = jnp.where(ends == given, everything, ends + jnp.minimum(bonus.astype(jnp.uint32), rest))
    return ends - jnp.pad(ends[:-1], (1, 0))


def count_by_sorting(shares: Array, tickets: Array) -> Array:
    """Count each feature's tickets with two sorts: no scatter or gather, which suits a TPU.

    Each feature owns a run of tickets. Once the runs' ends are sorted in among the tickets, two
    ends lie as far apart as there are tickets between them, plus one.
    """
    *examples, k = tickets.shape
    ends = jnp.cumsum(shares)
    # The lowest bit tells an end from a ticket, and puts it before the ticket that it equals.
    marks = lax.broadcast(jnp.minimum(ends, TICKETS - 1) << 1, examples)
    merged = lax.sort(jnp.concatenate([marks, tickets << 1 | 1], axis=-1), is_stable=False)
    places = lax.broadcasted_iota(jnp.int32, merged.shape, len(examples))
    places = lax.sort(jnp.where(merged & 1 == 0, places, merged.shape[-1]), is_stable=False)
    below = places[..., : shares.size] - lax.broadcasted_iota(jnp.int32, marks.shape, len(examples))
    below = jnp.where(lax.broadcast(ends == jnp.uint32(TICKETS), examples), k, below)
    return jnp.diff(below, prepend=0)


def _count_in_rounds(table: Array, features: int, tickets: Array) -> Array:
    """Count each feature's tickets with a look-up and a few scatters, which suits a CPU."""
    *examples, k = tickets.shape
    size, left_over = divmod(k, _ROUNDS)
    owners = computed_once(lambda table, tickets: _owners(table, features, tickets), table, tickets)

    def count_round(number: Array, counts: Array) -> Array:
        start = left_over + number * size
        part = lax.dynamic_slice_in_dim(owners, start, size, -1, allow_negative_indices=False)
        return _tally(counts, part)

    counts = jnp.zeros_like(tickets, jnp.uint16 if k < 2**16 else jnp.int32, (*examples, features))
    if left_over:
        counts = _tally(counts, owners[..., :left_over])
    return lax.fori_loop(0, _ROUNDS, count_round, counts) if size else counts


def _count_at_once(table: Array, features: int, tickets: Array) -> Array:
    """Count each feature's tickets with a look-up and one scatter, which suits a GPU.

    Its atomic additions are 32 bits wide, so two features share a word if their counts fit.
    """
    *examples, k = tickets.shape
    width = 16 if k < 2**16 else 32
    per_word = 32 // width
    owners = lax.optimization_barrier(_owners(table, features, tickets)).astype(jnp.uint32)
    # Zeros that the compiler can foresee would be made early, and held for every layer at once.
    zeros = jnp.broadcast_to(owners[..., :1] // features, (*examples, -(-features // per_word)))
    words = _tally(zeros, owners // per_word, 1 << owners % per_word * width)
    counts = lax.collapse(lax.bitcast_convert_type(words, f"uint{width}"), len(examples))
    return counts[..., :features].astype(jnp.int32)


def _owners(table: Array, features: int, tickets: Array) -> Array:
    cell_bits = table.size.bit_length() - 1
    offset_bits = TICKET_BITS - cell_bits
    cell, offset = tickets >> offset_bits, tickets & jnp.uint32(2**offset_bits - 1)
    entry = _look_up(table, cell)
    owners = jnp.where(offset < entry >> cell_bits, cell, entry & (table.size - 1))
    # Narrow numbers halve the memory that the scatter walks through.
    return owners.astype(jnp.uint16 if features <= 2**16 else jnp.int32)


def _alias_table(shares: Array) -> Array:
    """Return Walker's alias table, which finds a ticket's feature with one look-up.

    The tickets are cut into equal cells, which at most two features share. A cell's entry holds
    the number of tickets that its own feature keeps, and in the low bits the other feature.
    """

    def build(cells: Array) -> Array:
        kept, alias = _fill_cells(cells, TICKETS // cells.size)
        return kept << (cells.size.bit_length() - 1) | alias

    return computed_once(build, _one_share_a_cell(shares))


def _one_share_a_cell(shares: Array) -> Array:
    """Pad to a power of two, which is the number of cells."""
    return jnp.pad(shares, (0, 2 ** (shares.size - 1).bit_length() - shares.size))


def _fill_cells(shares: Array, cell_size: int) -> tuple[Array, Array]:
    """Return how many tickets of each cell its own feature keeps, and who has the others.

    Lay the light cells' deficits end to end, and likewise the heavy cells' surpluses. A light cell
    is filled by the heavy one whose surplus covers the start of its deficit. That may overdraw the
    heavy cell, which the next heavy one then fills.
    """
    capacity = jnp.uint32(cell_size)
    own = jnp.minimum(shares, capacity)
    deficit, surplus = capacity - own, shares - own
    ends = _running_sum(jnp.stack([surplus, deficit]))
    surplus_end, deficit_end = ends
    heavy = surplus > 0
    start = jnp.where(heavy, surplus_end, deficit_end - deficit)
    alias, last_filled = _first_above(ends, jnp.stack([start, surplus_end - 1]))
    overdraft = _look_up(deficit_end, last_filled) - surplus_end
    return jnp.where(heavy, capacity - overdraft, own), alias


def _first_above(ascending: Array, values: Array) -> Array:
    """Bisect rows whose length is a power of two; the last index where nothing is above."""
    size = ascending.shape[1]
    row_start = lax.broadcasted_iota(jnp.uint32, values.shape, 0) * size

    def halve(level: Array, low: Array) -> Array:
        step = jnp.uint32(size // 2) >> jnp.uint32(level)
        return jnp.where(_look_up(ascending.ravel(), low + step - 1) <= values, low + step, low)

    low = jnp.zeros_like(values) + row_start
    search = functools.partial(lax.fori_loop, 0, size.bit_length() - 1, halve)
    # On a GPU, each turn of a loop would launch kernels.
    unrolled = functools.partial(search, unroll=True)
    return lax.platform_dependent(low, cpu=search, default=unrolled) - row_start


def _running_sum(values: Array) -> Array:
    """On a CPU, the usual form compiles to a dozen kernels."""
    return lax.platform_dependent(values, cpu=_sum_by_doubling, default=running_sum)


def _sum_by_doubling(values: Array) -> Array:
    size = values.shape[-1]

    def add_shifted(level: Array, sums: Array) -> Array:
        padded = jnp.concatenate([jnp.zeros_like(sums), sums], axis=-1)
        return sums + lax.dynamic_slice_in_dim(padded, size - (1 << level), size, axis=-1)

    return lax.fori_loop(0, (size - 1).bit_length(), add_shifted, values)


def _look_up(table: Array, indices: Array) -> Array:
    return table.at[indices].get(mode="promise_in_bounds")


def _tally(counts: Array, owners: Array, amounts: Array | None = None) -> Array:
    """Add 1, or `amounts`, at the last axis's values. Batch axes stay apart, and so sharded."""

    def add(counts: Array, owners: Array, amounts: Array | None) -> Array:
        if owners.ndim > 1:
            return jax.vmap(add)(counts, owners, amounts)
        return counts.at[owners].add(1 if amounts is None else amounts, mode="promise_in_bounds")

    # The same function, but closed to checkify, which fails on a batched scatter.
    closed = custom_vmap(add)

    @closed.def_vmap
    def add_batch(size: int, batched: list[bool], *arrays: Array) -> tuple[Array, bool]:
        def with_axis(array: Array, has_axis: bool) -> Array:
            return array if has_axis else lax.broadcast(array, [size])

        return closed(*jax.tree.map(with_axis, list(arrays), list(batched))), True

    return closed(counts, owners.astype(jnp.int32), amounts)
