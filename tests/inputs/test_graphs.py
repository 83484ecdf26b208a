import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from scar_datasets import ScarError
from scar_datasets.inputs.graphs import read_graph

NAMES = ["size", "age", "sex", "lone"]
TRUE = {("age", "size"), ("sex", "size")}
TETRAD = "Graph Nodes:\nage;sex;size;lone\n\nGraph Edges:\n"


def found(source, names=NAMES, **options):
    edges = read_graph(source, names, **options).weights().abs().stack() > 0.5
    return set(edges[edges].index)


def weighted(name="weight"):
    graph = nx.DiGraph()
    graph.add_nodes_from(NAMES)
    edges = [("age", "size", 0.9), ("sex", "size", np.float64(0.8)), ("lone", "age", 0.1)]
    graph.add_weighted_edges_from(edges, name)
    return graph


@pytest.mark.parametrize(
    "text",
    [
        "# mine\nAge, sex → size\nlone\n",
        "size <- age; sex --> size",
        "dag {\nage [exposure]\nage -> size\nsex -> size\n}",
        "size ~ age + sex",
        "Results\n\nSource;Target;Edge probability\nage;size;0,9\nsex;size;1\nlone;age;0,1\n",
        "to,from,my score,note\nsize,age,-2,a -> b\nsize,sex,1,\nage,lone,0,\n",
        "id,cause,effect,p value,coefficient\n0,age,size,0,2\n1,sex,size,0,1\n2,lone,age,0.9,0\n",
        "source,target,freq\nage,size,90%\nsex,size,80%\nlone,age,3%\n",
        "parent,child,kept\nage,size,TRUE\nsex,size,TRUE\nlone,age,FALSE\n",
        "node1,edge,node2\nage,-->,size\nsize,<--,sex\nlone,<->,age\n",
        "age,size\nsex,size\n",
        "age,size,0.9\nsex,size,2\nlone,age,0\n",
        "cause,size\nage,1\nsex,-1\n",
        "effect,age,sex\nsize,1,1\n",
        "age,sex,size\n0,0,1\n0,0,1\n0,0,0\n",
        ",age,sex,size\nage,,,1\nsex,,,1\nsize,,,\n",
        "source,age,sex,size\nage,False,False,True\nsex,False,False,True\nsize,False,False,False\n",
        # causal-learn's codes, with the rows in another order; then pcalg's and Tetrad's.
        ",age,sex,size\nsize,1,1,0\nage,0,0,-1\nsex,0,0,-1\n",
        "```csv\n,AGE,Sex,Size\nage,0,0,-1\nsex,0,0,-1\nsize,1,1,0\n```\n",
        "from,to,value\nage,size,-1\nsize,age,1\nsex,size,-1\nsize,sex,1\n",
        ",age,sex,size\n0,0,0,2\n1,0,0,2\n2,1,1,0\n",
        "age\tsex\tsize\n0\t0\t2\n0\t0\t2\n3\t3\t0\n",
        TETRAD + "1. age --> size dd nl\n2. size <-o sex\n\nGraph Attributes:\nBIC: -3.5\n",
        TETRAD + "1. age --> size [age --> size]:0.9;[no edge]:0.1;\n2. sex --> size\n",
        "<graph><variables/><edges><edge>age --&gt; size</edge><edge>sex o-&gt; size</edge></edges>"
        "</graph>",
        "[age][sex][lone][size|age:sex]\n",
        '[1] "[age][sex][size|age:sex]"\n',
        '"","from","to"\n"1","age","size"\n"2","sex","size"\n',
        '"from" "to"\n"1" "age" "size"\n"2" "sex" "size"\n',
        '"age" "sex" "size"\n"age" 0 0 1\n"sex" 0 0 1\n"size" 0 0 0\n',
        "from,to,strength,direction\nage,size,1,0.6\nsize,age,1,0.4\nsex,size,0.7,0.7\n"
        "size,sex,0.7,0.3\nlone,age,0.1,1\n",
        "from,to,strength\nage,size,-742.5\nsex,size,-661.6\n",
        "network n {\n}\nprobability ( age ) {\n}\nprobability ( size | age, sex ) {\n}\n",
        "net {}\npotential ( size | age sex )\n{\n}\n",
        "<BIF><NETWORK><DEFINITION><FOR>size</FOR><GIVEN>age</GIVEN><GIVEN>sex</GIVEN></DEFINITION>"
        "</NETWORK></BIF>",
        "OutEdgeView([('age', 'size'), ('sex', 'size')])",
        '// mine\ndigraph G { {age "sex"} -> size [penwidth=0.2] }',
        "digraph { subgraph s { edge [dir=back] size -> age } sex -> size }",
        '{"age": ["size"], "sex": ["size"]}',
        '[{"from": "age", "to": "size"}, {"from": "sex", "to": "size"}]',
    ],
)
def test_every_form_of_text_gives_the_same_graph(text):
    assert found(text) == TRUE


def as_json(convert, **options):
    return lambda graph, path: path.write_text(json.dumps(convert(graph, **options)))


@pytest.mark.parametrize("name", ["weight", "confidence"])
@pytest.mark.parametrize(
    "write",
    [
        nx.write_gml,
        nx.write_graphml,
        nx.write_edgelist,
        nx.write_multiline_adjlist,
        nx.nx_pydot.write_dot,
        as_json(nx.node_link_data, edges="links"),
        as_json(nx.node_link_data, edges="edges"),
        as_json(nx.adjacency_data),
        as_json(nx.cytoscape_data),
        as_json(nx.to_dict_of_dicts),
        lambda graph, path: nx.to_pandas_edgelist(graph).to_csv(path),
    ],
)
def test_what_networkx_writes_with_weights(write, name, tmp_path):
    graph = weighted(name)
    if write is nx.write_gml:
        graph.edges["sex", "size"][name] = 0.8
    write(graph, tmp_path / "graph")
    assert found(tmp_path / "graph") == TRUE


@pytest.mark.parametrize(
    "write", [nx.write_adjlist, nx.write_weighted_edgelist, nx.write_pajek, nx.write_gexf]
)
def test_networkxs_other_files(write, tmp_path):
    graph = weighted()
    graph.remove_edge("lone", "age")
    write(graph, tmp_path / "graph")
    assert found(tmp_path / "graph") == TRUE


@pytest.mark.parametrize(
    "convert",
    [
        lambda graph: graph,
        lambda graph: graph.edges(data=True),
        lambda graph: nx.convert_node_labels_to_integers(graph),
        lambda graph: sparse.csr_array(nx.to_numpy_array(graph)),
        lambda graph: pd.DataFrame(nx.to_numpy_array(graph)),
        nx.to_numpy_array,
        nx.to_pandas_adjacency,
        nx.to_pandas_edgelist,
    ],
)
def test_python_objects(convert):
    assert found(convert(weighted()), in_order=True) == TRUE


def test_numbered_nodes_need_the_order_of_the_columns(tmp_path):
    codes = np.zeros((4, 4))
    codes[0, 1:3], codes[1:3, 0] = 1, -1
    np.savetxt(tmp_path / "codes.txt", codes)
    np.save(tmp_path / "codes.npy", codes)
    text = "Graph Nodes:\nX1;X2;X3;X4\n\nGraph Edges:\n1. X2 --> X1\n2. X3 --> X1\n"
    for source in (tmp_path / "codes.txt", tmp_path / "codes.npy", text):
        assert found(source, in_order=True) == TRUE
        with pytest.raises(ScarError, match="numbered"):
            found(source)
        with pytest.raises(ScarError, match="4 nodes for 3 columns"):
            found(source, NAMES[:3], in_order=True)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (TETRAD + "1. age --- size", 2),
        (TETRAD + "1. age o-o size", 2),
        (TETRAD + "1. age o-> size", 1),
        (TETRAD + "1. age <-> size", 0),
        ("graph { age -- size }", 2),
        (",age,size\nage,0,-1\nsize,-1,0", 2),
        ("from,to\nage,size\nsize,age", 2),
    ],
)
def test_an_uncertain_edge_is_scored_but_no_model_follows_it(text, count):
    assert len(found(text)) == count
    with pytest.raises(ScarError, match="no certain direction"):
        read_graph(text, NAMES).directed_edges()


def test_a_model_follows_likely_edges_and_effects_of_any_size():
    rows = "\nage,size,0.9\nsex,size,0.01\n"
    assert len(read_graph(f"from,to,probability{rows}", NAMES).directed_edges()) == 1
    assert len(read_graph(f"from,to,beta{rows}", NAMES).directed_edges()) == 2


@pytest.mark.parametrize("text", ['"","from","to"\n', TETRAD, "[age][size]", "digraph {}", "[]"])
def test_a_graph_without_edges(text):
    assert found(text) == set()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("source,target\nage,size\n\nagee,size\n", r"Line 4 .*Did you mean 'age'\?$"),
        ("age -> size\nsex size\n", "Line 2 .*'sex size'"),
        ("age -> size -> sex -> age", "cycle"),
        ("from,to,a,b\nage,size,1,0\n", "Name the right one"),
        ("from,to,p\nage,size,0.001\n", "p-values"),
        ("from,to,strength\nage,size,0\nsex,size,7e-291\n", "p-values"),
        ("from,to,w\nage,size,1\nsex,size,\n", "sex to size has no finite weight"),
        (",age,size\nage,0,2\nsize,2,0\n", "causal-learn and pcalg"),
        (",age,size\nage,0,nan\nsize,0,0\n", "NaN"),
        ("[age][sex][size|age:sex", "whole model string"),
        ("digraph { age -> }", "DOT"),
        ("digraph " + "{" * 30 + "}" * 30, "levels of braces"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><graphml/>', "entities"),
        ("<graphml", "ParseError"),
        pytest.param("[" * 100_000, "Recursion", id="deep"),
        ("", "empty"),
        (",age,sex,size\n", "may be a header"),
        ('{"age": {"size": {"w": null}}, "sex": {"size": {"w": 1}}}', "no finite weight"),
    ],
)
def test_a_doubtful_graph_is_refused(text, message):
    with pytest.raises(ScarError, match=message):
        read_graph(text, NAMES).directed_edges()
