"""The forms in which other tools give a graph. `scar_datasets.inputs.graphs` chooses among them."""
