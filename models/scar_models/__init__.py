"""Causal discovery, scoring, CausalX-Net and counterfactual augmentation, fed by our loaders."""
