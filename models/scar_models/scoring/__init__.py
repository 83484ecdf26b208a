"""Score counterfactual images, effects and saliency against the truth, and audit a dataset."""

from scar_models.scoring.counterfactuals import compare_images, score_counterfactuals
from scar_models.scoring.effects import score_effects
from scar_models.scoring.saliency import score_saliency

__all__ = ["compare_images", "score_counterfactuals", "score_effects", "score_saliency"]
