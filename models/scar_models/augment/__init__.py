"""Counterfactual augmentation: a conditional VAE, three conditionings, and the bias study."""

from scar_datasets import require_extra

require_extra("models", "torch", "monai", "accelerate", "normflows", "safetensors", "sklearn")
