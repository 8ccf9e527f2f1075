"""Dropout while fine-tuning a pretrained transformer with LoRA, in Flax NNX."""
