"""Test settings, shared by tests/ and the docstring examples."""

import os

# Set through the environment, so that the commands which tests start inherit them.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUMPY_RANK_PROMOTION"] = "raise"

import jax

jax.config.update("jax_num_cpu_devices", 4)
