"""Evolutional and data-dependent dropout for JAX and Flax."""

__version__ = "0.1.0"
