"""Graphs written as statements: arrows, Tetrad's text, bnlearn's model string, and BIF."""

import re
from itertools import pairwise, product

from scar_datasets.errors import ScarError
from scar_datasets.inputs.graph_forms.edges import ARROW, Edge, Listing, arrow_of

MODEL_STRING = re.compile(r"(?:\[[^\[\]|,\n]+(?:\|[^\[\]|,\n]+)?\]\s*){2,}")
"""bnlearn's `[a][b][c|a:b]`."""
FAMILY = re.compile(r"\b(?:probability|potential)\s*\(([^()|]*)(?:\|([^()]*))?\)\s*\{")
"""The head of a node's table in BIF, DSC and Hugin's NET: `probability ( c | a, b ) {`."""
PAIR = re.compile(r"""[(\[]\s*(['"])([^'"\n]+)\1,\s*(['"])([^'"\n]+)\3\s*[)\]]""")
"""An edge as Python prints it: `('a', 'b')`."""
_TETRAD_EDGE = re.compile(r"(?:\d+\.\s*)?(.+?)\s+([-<o]-[->o]|\.\.\.)\s+([^\[]+)(.*)")
_MAX_EDGES_PER_LINE = 10_000


def from_arrows(text: str) -> Listing:
    """Lines like `age -> disease -> lung, heart`, dagitty's `dag {...}`, and `y ~ a + b`."""
    if wrapped := re.fullmatch(r"(?s)\s*(?:dag|pdag)\s*\{(.*)\}\s*", text):
        text = re.sub(r'\[[^\[\]]*\]|bb="[^"]*"', "", wrapped[1])
    edges = []
    for line, content in enumerate(text.split("\n"), 1):
        content = re.sub(r"^\s*(\d+[.)]|[-*•])\s+", "", content.partition("#")[0])
        for statement in content.split(";"):
            if "~" in statement:
                statement = statement.replace("~", "<-").replace("+", ",")
            arrows = [arrow_of(typed) for typed in ARROW.findall(statement)]
            steps = [_names(group) for group in ARROW.split(statement)]
            if arrows and not all(steps):
                raise ScarError(f"Line {line} has an arrow without a name at each end.")
            for arrow, (firsts, seconds) in zip(arrows, pairwise(steps), strict=True):
                if len(firsts) * len(seconds) > _MAX_EDGES_PER_LINE:
                    raise ScarError(f"Line {line} has over {_MAX_EDGES_PER_LINE} edges.")
                edges += [Edge(*pair, arrow, line=line) for pair in product(firsts, seconds)]
            if not arrows:
                # A name alone adds no edge, but it is checked: it may be a mistyped statement.
                edges += [Edge(name, name, weight=0, line=line) for name in steps[0]]
    return Listing(edges)


def from_tetrad(text: str) -> Listing:
    """The text of Tetrad and causal-learn: sections such as `Graph Nodes:` and `Graph Edges:`."""
    nodes, edges, section = [], [], ""
    for line, content in enumerate(map(str.strip, text.split("\n")), 1):
        if content.endswith(":"):
            section = content.lower()
        elif content and section == "graph nodes:":
            nodes += [name.strip(" ()") for name in re.split("[;,]", content) if name.strip()]
        elif content and section == "graph edges:":
            if not (found := _TETRAD_EDGE.fullmatch(content[:1000])):
                raise ScarError(f"Line {line} is not an edge like `1. a --> b`.")

            # `...` is a pair that the bootstraps left unjoined; `dd` and the like qualify an edge.
            if found[2] != "...":
                second = re.sub(r"( (dd|nl|pd|pl))*$", "", found[3].strip())
                edges.append(Edge(found[1], second, found[2], line=line))
    return Listing(edges, nodes)


def from_model_string(text: str) -> Listing:
    """bnlearn's model string, alone or within what R prints of a network."""
    model = max(MODEL_STRING.findall(re.sub(r"\[1\] ", "", text)), key=len, default="")
    if re.sub(r'\[1\] |["\s]', "", text) != re.sub(r"\s", "", model) and "model:" not in text:
        raise ScarError("It is not one whole model string, like `[a][b][c|a:b]`.")
    families = [part.partition("|") for part in re.findall(r"\[(.+?)\]", model)]
    edges = [
        Edge(parent.strip(), child.strip())
        for child, _, parents in families
        for parent in parents.split(":")
        if parent
    ]
    return Listing(edges, [child.strip() for child, _, _ in families])


def from_families(text: str) -> Listing:
    """BIF, DSC or NET. Only the heads of the tables are read, since those are the graph."""
    nodes, edges = [], []
    for head in FAMILY.findall(re.sub(r"(?m)^\s*(//|%).*", "", text)):
        names = re.findall(r'"([^"]+)"|([^\s,"]+)', " ".join(head))
        child, *parents = (quoted or plain for quoted, plain in names)
        nodes.append(child)
        edges += [Edge(parent, child) for parent in parents]
    return Listing(edges, nodes)


def from_printed_pairs(text: str) -> Listing:
    """What `print(model.edges())` shows of a networkx or pgmpy graph."""
    if re.search(r"""['"]""", PAIR.sub("", text)):
        raise ScarError("It should be a list of pairs, like `[('a', 'b'), ('b', 'c')]`.")
    return Listing([Edge(first, second) for _, first, _, second in PAIR.findall(text)])


def _names(group: str) -> list[str]:
    return [name for part in group.split(",") if (name := part.strip(" \t\xa0\"'{}"))]
