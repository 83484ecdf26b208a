"""Pictures of graphs and subjects."""
