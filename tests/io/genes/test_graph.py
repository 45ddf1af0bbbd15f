import gzip

import pandas as pd
import pytest

from skdtm.exceptions import DataError
from skdtm.io import GeneGraph, read_gene_graph
from skdtm.io.genes import _graph as _gene_graph

LINKS = [["EGFR", "GRB2", 0.5], ["MDM2", "TP53", 0.75]]
MEMBERS = [
    ["EGFR", "growth", 1],
    ["MDM2", "p53", 1],
    ["TP53", "growth", 1],
    ["TP53", "p53", 1],
]


def read(tmp_path, name, content, **options):
    data = content.encode() if isinstance(content, str) else content
    (tmp_path / name).write_bytes(data)
    return read_gene_graph(tmp_path / name, **options).to_frame().to_numpy().tolist()


@pytest.mark.parametrize(
    "content",
    [
        "TP53,MDM2,0.75\nEGFR,GRB2,0.5\n",
        "\ufeffgene1;gene2;weight\r\nTP53;MDM2;0,75\r\n\r\n EGFR ;GRB2;0,5\r\n",
        "protein1 protein2 combined_score\n"
        "TP53 MDM2 0.75\nMDM2 TP53 0.7\nEGFR GRB2 0.5\n",
        "#node1\tnode2\tfusion\tscore\nTP53\tMDM2\t0\t0.75\nEGFR\tGRB2\t0\t0.5\n",
        "# made by R\n,from,to,weight\n"
        "1,TP53,MDM2,0.75\n2,EGFR,GRB2,0.5\n3,EGFR,EGFR,1\n",
        "Interactions,,\nA,B,Score\nTP53,MDM2,0.75\nEGFR,GRB2,0.5\nEGFR,TP53,0\n",
        "TP53\tMDM2\t0.75\nEGFR\tGRB2\t0.5\n".encode("utf-16"),
    ],
)
def test_edge_lists_as_people_save_them(tmp_path, content):
    assert read(tmp_path, "links.txt", content) == LINKS


def test_pathways_from_gmt_or_a_long_table(tmp_path):
    gmt = b"p53\tna\tTP53\tMDM2\tTP53\t\t\r\ngrowth\t\tEGFR\tTP53\nempty\tnone\n"
    assert read(tmp_path, "sets.gmt", gmt) == MEMBERS
    assert read(tmp_path, "sets.v1.GMT.gz", gzip.compress(gmt)) == MEMBERS
    table = "gene,pathway\nTP53,p53\nMDM2,p53\nEGFR,growth\nTP53,growth\n"
    assert read(tmp_path, "sets.csv", table) == MEMBERS


def test_sif(tmp_path):
    edges = read(tmp_path, "net.sif", "TP53 pp MDM2 ATM\nEGFR\n")
    assert edges == [["ATM", "TP53", 1], ["MDM2", "TP53", 1]]


def test_genes_called_gene_are_no_header(tmp_path):
    assert len(read(tmp_path, "a.csv", "gene1,gene2\ngene3,gene4\n")) == 2


@pytest.mark.parametrize(
    ("content", "edge"),
    [
        ("gs_name,gene_symbol\nADIPOGENESIS,ABCA1\n", ["ABCA1", "ADIPOGENESIS", 1]),
        ("pathway,gene\nMYC targets,CDK4\n", ["CDK4", "MYC targets", 1]),
        ("pathway,gene\npathway1,gene1\n", ["gene1", "pathway1", 1]),
        ("source,target\ngene_a,gene_b\n", ["gene_a", "gene_b", 1]),
    ],
)
def test_names_that_hold_a_headers_word_do_not_hide_it(tmp_path, content, edge):
    assert read(tmp_path, "a.csv", content) == [edge]


def test_unclear_header_needs_columns(tmp_path):
    text = "node1,node2,node1_id,node2_id,p\nTP53,MDM2,1,2,0.75\nEGFR,GRB2,3,4,0.5\n"
    with pytest.raises(DataError, match="`columns`"):
        read(tmp_path, "a.csv", text)
    assert read(tmp_path, "a.csv", text, columns=["node1", "node2", "p"]) == LINKS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no links"),
        ("TP53,MDM2\nEGFR,\n", "row 2 .* lacks a gene"),
        ("TP53,MDM2\nEGFR,NA\n", "row 2 lacks a gene"),
        ("TP53,MDM2\nEGFR,2-Sep\n", "row 2 holds the date '2-Sep'"),
        ("gene,weight\nTP53,0.5\n", "row 2 has the number 0.5"),
        ("TP53,pp,MDM2\n", "row 1 has 'MDM2' where a weight"),
        ("TP53\tMDM2\t1,250\nEGFR\tGRB2\t900\n", "row 1 has '1,250'"),
        ("TP53,MDM2,-0.4\n", "MDM2 has the weight -0.4"),
        ("p53,na,TP53,MDM2,ATM\n", r"must end in \.gmt"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    with pytest.raises(DataError, match=rf"links\.csv: .*{message}"):
        read(tmp_path, "links.csv", content)


@pytest.mark.parametrize("limit", ["MAX_LINKS", "MAX_NODES"])
def test_reading_stops_at_the_limit(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(_gene_graph, limit, 100)
    rows = [f"set{i}\t\tA{i}\tB{i}" for i in range(60)] + ["late\t\t2-Sep"]
    with pytest.raises(DataError, match="exceeds the limit"):
        read(tmp_path, "sets.gmt", "\n".join(rows))


def test_large_pathway_costs_one_edge_a_gene():
    genes = [f"G{i}" for i in range(20_000)]
    assert len(GeneGraph.from_pathways(["all"] * len(genes), genes).edges) == len(genes)


def test_restrict_drops_pathways_that_join_nothing():
    members = pd.DataFrame(MEMBERS)
    graph = GeneGraph.from_pathways(members[1], members[0]).restrict(
        ["TP53", "X", "MDM2"]
    )
    assert (graph.genes, graph.pathways) == (["TP53", "X", "MDM2"], ["p53"])
    assert graph.edges.tolist() == [[0, 3], [2, 3]]


def test_reactome(shared_data):
    graph = read_gene_graph(shared_data / "pathways" / "ReactomePathways.gmt")
    assert len(graph.pathways) == 2504
