"""Graphs that Python libraries return. This is the one place that knows their attributes."""

from collections.abc import Iterable, Mapping
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse

from scar_datasets.errors import ScarError
from scar_datasets.inputs.graph_forms.documents import from_mapping, from_pairs
from scar_datasets.inputs.graph_forms.edges import Listing, from_codes, from_matrix, from_networkx
from scar_datasets.inputs.graph_forms.tabular import from_table
from scar_datasets.inputs.tables import Table


def from_object(graph: Any) -> Listing:
    """A matrix, a table or list of edges, or the result of a library for causal discovery."""
    graph = _unwrapped(graph)
    if isinstance(graph, nx.Graph):
        return from_networkx(graph)
    if hasattr(graph, "get_graph_edges"):  # causal-learn
        nodes = [node.get_name() for node in graph.get_nodes()]
        return from_codes(graph.graph, nodes, "causal-learn")
    if isinstance(graph, pd.DataFrame):
        return _from_frame(graph)
    if isinstance(graph, Mapping):
        return from_mapping(graph)
    if not isinstance(graph, Iterable):
        raise ScarError(f"It is a {type(graph).__name__}, and not a matrix or a graph.")
    rows = list(graph)
    if all(isinstance(row, Mapping) for row in rows) and rows:
        return _from_frame(pd.DataFrame(rows))
    if all(isinstance(row[0], str) for row in rows):
        return from_pairs(rows)
    values = np.asarray(rows, float)
    if values.shape != (len(values),) * 2:
        raise ScarError(f"A matrix without names must be square, but has shape {values.shape}.")
    return from_matrix(values, range(len(values)), range(len(values)))


def _unwrapped(result: Any) -> Any:
    """The graph within what a search returns."""
    if isinstance(result, tuple) and len(result) == 2 and np.ndim(result[0]) in (0, 2):
        return _unwrapped(result[0])  # causal-learn's FCI adds the edges, and `ges` a score.
    if isinstance(result, Mapping):
        if hasattr(result.get("G"), "get_graph_edges"):  # causal-learn's GES
            return result["G"]
        return result.get("adjmat", result)  # bnlearn for Python
    if hasattr(result, "G"):  # causal-learn's PC
        return result.G
    if hasattr(result, "adjacency_matrix_"):
        # pgmpy's searches keep their graph too. lingam has only `[effect, cause]` weights.
        return getattr(result, "causal_graph_", np.transpose(result.adjacency_matrix_))
    if hasattr(result, "detach"):  # torch
        return result.detach().cpu().float().numpy()
    return result.toarray() if sparse.issparse(result) else result


def _from_frame(frame: pd.DataFrame) -> Listing:
    """A DataFrame is read as the CSV file that it would make."""
    if not pd.api.types.is_integer_dtype(frame.index):
        corner = str(frame.index.name or "")
        frame = frame.reset_index(names="" if corner in frame.columns else corner)
    rows = [[str(cell) for cell in row] for row in frame.itertuples(index=False)]
    header = [str(name) for name in frame.columns]
    return from_table(Table("the DataFrame", header, rows, [*range(1, len(rows) + 1)]))
