"""What a method should find among some columns, given a dataset's `dag`."""

import json
from collections.abc import Collection, Iterable, Sequence
from itertools import permutations, product

import networkx as nx
import numpy as np
import pandas as pd

from scar_datasets import ScarError, Schema
from scar_datasets.causal import edges_among
from scar_datasets.inputs import one_of
from scar_datasets.simulate import full_node_link
from scar_models.discovery.fit import allowed_edges

Edge = tuple[str, str]
PRIORS = ("auto", "paper", "no-region-edges", "none")


class Truth:
    """The true edges among `columns`. A path through nodes that are not columns is an edge.

    With visits, the columns are those of the last one.
    """

    def __init__(self, dag: str, columns: Sequence[str], regions: Collection[str]) -> None:
        content = json.loads(dag)
        self.columns = [name for name in columns if name != "id"]
        self.regions = [name for name in regions if name in self.columns]
        self._graph = nx.node_link_graph(content.get("unrolled", content), edges="edges")
        if "unrolled" in content:
            last = f"@{max(int(name.partition('@')[2] or 0) for name in self._graph)}"
            self._graph = nx.relabel_nodes(self._graph, lambda name: name.removesuffix(last))
        self._graph.add_nodes_from(regions)
        if unknown := [name for name in self.columns if name not in self._graph]:
            raise ScarError(f"The column {unknown[0]!r} is no variable or region of this dataset.")
        full = content.get("full_graph") or full_node_link(content, regions)
        self._full = nx.node_link_graph(full, edges="edges")
        self.edges = edges_among(self._graph, self.columns)

    def prior(self, name: str = "auto") -> list[Edge]:
        """The edges that a named prior forbids.

        `paper`: no region is a parent. `no-region-edges`: no region is a parent of a region.
        `auto` is `paper` unless the true graph contradicts it, and then `none`.
        """
        name = one_of("prior", name, PRIORS)
        if name == "auto":
            name = "none" if any(cause in self.regions for cause, _ in self.edges) else "paper"
        effects = {"paper": self.columns, "no-region-edges": self.regions, "none": []}[name]
        return [pair for pair in product(self.regions, effects) if pair[0] != pair[1]]

    def mask(self, edges: Iterable[Edge]) -> np.ndarray:
        """Some edges as a `[cause, effect]` matrix."""
        return ~allowed_edges(self.columns, edges) & ~np.eye(len(self.columns), dtype=bool)

    def excused(self, forbidden: Iterable[Edge]) -> list[Edge]:
        """The undeclared edges that stand for something real.

        They come from the full graph: spillover, carried up to the source's ancestors where the
        direct edge cannot be reported, and both directions between the children of a latent cause.
        Both directions are also excused between variables that selection makes dependent.
        """
        forbidden, declared, full = set(forbidden), set(self.edges), self._full
        real = self._made_dependent_by_selection()
        for cause, kind in full.nodes(data="kind"):
            if kind == "latent":
                real += permutations([name for name in self.columns if name in full.succ[cause]], 2)
        for source, target, kind in full.edges(data="kind"):
            if kind == "spillover":
                direct = source in self.columns and (source, target) not in forbidden
                real += product([source] if direct else nx.ancestors(full, source), [target])
        candidates = set(permutations(self.columns, 2)) - declared - {e[::-1] for e in declared}
        return [edge for edge in dict.fromkeys(real) if edge in candidates]

    def _made_dependent_by_selection(self) -> list[Edge]:
        """The columns that are causes together of being in the table, or of something that is.

        A row is there if its person was selected, came to the visit, and has no value missing.
        """
        graph, kinds = self._graph, ("selection", "attendance", "missingness")
        gates = [n for n, kind in graph.nodes(data="kind") if kind in kinds and "@" not in n]
        upstream = {node for gate in gates for node in (gate, *nx.ancestors(graph, gate))}
        causes: dict[str, list[str]] = {}
        for cause, effect in edges_among(graph, [*self.columns, *gates]):
            causes.setdefault(effect, []).append(cause)
        return [pair for node in upstream for pair in permutations(causes.get(node, ()), 2)]


def rows_for_discovery(table: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """One row of numbers for each person: their last planned visit, if it has no missing value.

    A group stands for its regions, which add up to it, unless the recipe names them too.
    """
    members = {region for group in table for region in schema.structures.get(group, ())}
    table = table.drop(columns=[*members & set(schema.regions) & set(table) - declared_in(schema)])
    if schema.visits and "visit" in table:
        table = table[table["visit"] == schema.visits - 1].drop(columns=["person", "visit"])
    if schema.missing:
        table = table.dropna()
    codes = {name: table[name].cat.codes for name in table.select_dtypes("category")}
    return table.assign(**codes)


def declared_in(schema: Schema) -> set[str]:
    """The names that have an equation, or that an equation reads."""
    dag = json.loads(schema.dag)
    return {*schema.variables, *(edge["source"] for edge in dag["edges"] + dag.get("lagged", []))}
