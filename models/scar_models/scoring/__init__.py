"""Score counterfactual images and estimated effects against the truth, and audit a dataset."""

from scar_models.scoring.counterfactuals import compare_images, score_counterfactuals
from scar_models.scoring.effects import score_effects

__all__ = ["compare_images", "score_counterfactuals", "score_effects"]
