"""CausalX-Net: tumor segmentation with a structural causal model that explains it."""

from scar_datasets import require_extra

require_extra("models", "torch", "monai", "torchio", "accelerate", "safetensors")
