"""Write a recipe that mirrors a real cohort, from its table and a causal graph.

`recipe.py` is the entry. `observations.py` reads the table, `covariates.py` and `volumes.py` fit
one equation at a time, and `comparison.py` sets the result beside the table.
"""
