"""Rows that describe the columns are no patients, and dots are no values."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from skdtm.io import read_cohort, read_gene_graph, read_table
from skdtm.preprocessing._encoder import TableEncoder

HEADER = "CASE\tAGE\tSEX\tMONTHS\n"
BODY = "".join(f"C-{i:02}\t{50 + i}\t{'FM'[i % 2]}\t{i}.5\n" for i in range(8))
COMMENTS = (
    "#Case\tAge\tSex\tFollow-up\n"
    "#Code, as issued\tAge at diagnosis, in years\tSex\tTime, in months\n"
    "#STRING\tNUMBER\tSTRING\tNUMBER\n"
    "#1\t1\t1\t1\n"
)
LABELS = "Case number\tHow old are you?\tSex\tMonths since onset\n"
UNITS = "\tyears\t\tmonths\n"
IMPORT_IDS = "\t".join(f'"{{""ImportId"":""QID{i}""}}"' for i in range(4)) + "\n"
DESCRIBED = {
    "comments above": COMMENTS + HEADER + BODY,
    "one comment above": COMMENTS.splitlines(True)[0] + HEADER + BODY,
    "comments below": HEADER + COMMENTS + BODY,
    "title and comments": "# Exported in 2024\n" + COMMENTS + HEADER + BODY,
    "labels": HEADER + LABELS + BODY,
    "units": HEADER + UNITS + BODY,
    "one unit": HEADER + "\t(years)\t\t\n" + BODY,
    "named units": HEADER + "Unit\tyears\t\tmonths\n" + BODY,
    "units and dashes": HEADER + "-\t[y]\t-\t[1/12 y]\n" + BODY,
    "labels and units": HEADER + LABELS + UNITS + BODY,
    "no units": HEADER + "-\t-\t-\t-\n" + BODY,
    "survey": HEADER + LABELS + IMPORT_IDS + BODY,
    "data elements": HEADER
    + LABELS
    + "CDE_ID:20\tCDE_ID:6\tCDE_ID:\tCDE_ID:3\n"
    + BODY,
    "joined": HEADER + UNITS + BODY.replace("C-04", HEADER + UNITS + "C-04"),
    "joined comments": COMMENTS
    + HEADER
    + BODY.replace("C-04", COMMENTS + HEADER + "C-04"),
}


@pytest.fixture
def file(tmp_path):
    def write(text):
        (tmp_path / "table.txt").write_text(text, "utf-8")
        return tmp_path / "table.txt"

    return write


@pytest.mark.parametrize("form", DESCRIBED)
def test_descriptions_are_no_patients(file, form):
    path = file(DESCRIBED[form])
    table = read_table(path)
    assert table.to_dict("list") == {
        "CASE": [f"C-{i:02}" for i in range(8)],
        "AGE": list(range(50, 58)),
        "SEX": ["F", "M"] * 4,
        "MONTHS": [i + 0.5 for i in range(8)],
    }
    assert read_cohort(path, "case", columns=["age"])["age"].sum() == 428


def test_comments_that_lost_their_mark(file):
    assert len(read_table(file(COMMENTS.replace("#", "") + HEADER + BODY))) == 8


def test_units_in_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [["id", "age", "sex"], [None, "years"], ["a1", 61, "F"], ["a2", 7, "M"]]:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx")["age"].to_dict() == {3: 61, 4: 7}


@pytest.mark.parametrize(
    "top", ["id,sex\nPatient ID,Sex at birth\n", "#Patient,Sex\n#TEXT,TEXT\nid,sex\n"]
)
def test_labels_above_words_alone(file, top):
    table = read_table(file(top + "p1,M\np2,F\np3,M\np4,F\n"))
    assert table["sex"].tolist() == list("MFMF")


@pytest.mark.parametrize(
    "top",
    [
        "id,age,smoker\nCode,Years,Smoker\n",
        "#Code,Years,Smoker\n#1,1,1\nid,age,smoker\n",
    ],
)
def test_a_label_that_is_also_an_answer(file, top):
    table = read_table(file(top + "p1,50,smoker\np2,60,never\np3,70,never\n"))
    assert table["age"].tolist() == [50, 60, 70]


@pytest.mark.parametrize(
    "text",
    [
        "#id,age\np1,55\np2,57\np3,59\n",
        "#id,age\np1,unknown\np2,57\np3,59\n",
        "#id,site\np1,Bern\np2,Graz\np3,Lyon\n",
        "#,age\n1,55\n2,57\n3,59\n",
        "id,age\n#1,55\n#2,57\n#3,59\n",
        "#id,age\n#1,55\n#2,57\n3,59\n",
        "id,age,crp\np1,old,high\np2,57,3\np3,59,4\n",
        "name,age,crp\nAnna,unknown,pending\nBen,57,3\nCy,59,4\n",
        "name,age,crp\nAnna,>89,<5\nBen,57,3\nCy,59,4\n",
        "name,crp\nAnna,high\nBen,3\nCy,4\n",
        "id,age,nihss,sex\nPILOT,61 y,,\np2,57,3,M\np3,59,4,F\n",
        "id,age,nihss,sex\nPILOT,withdrawn,,\np2,57,3,M\np3,59,4,F\n",
        "age,nihss,sex\n61 years,n.t.,U\n57,3,M\n59,4,M\n",
        "age,nihss,sex\nold,,\n57,3,M\n59,4,M\n",
        "id,age,crp\npilot,,\np2,57,3\np3,59,4\n",
    ],
)
def test_an_odd_first_patient_stays(file, text):
    table = read_table(file(text))
    assert list(table) == text.split()[0].split(",")
    assert table.index.tolist() == [2, 3, 4]


@pytest.mark.parametrize("dot", [".", " . ", ".a", ".Z", "._", "?"])
def test_a_dot_is_missing_among_words_numbers_and_truths(file, dot):
    table = read_table(file(f"a,b,c\nY,1,true\n{dot},{dot},{dot}\nN,3,false\n"))
    assert table.isna().sum().tolist() == [1, 1, 1]
    assert table["b"].sum() == 4


@pytest.mark.parametrize("dtype", ["str", object, "category"])
def test_a_dot_in_a_frame_is_not_the_reference_level(dtype):
    frame = pd.DataFrame({"diabetes": list("YN.NN")}, dtype=dtype)
    encoder = TableEncoder(impute=None, scale=False).fit(frame)
    assert encoder.terms_ == ["diabetes[Y]"]
    np.testing.assert_array_equal(encoder.transform(frame)[:, 0], [1, 0, np.nan, 0, 0])


def test_a_dash_is_a_level_but_not_the_reference():
    encoder = TableEncoder().fit(pd.DataFrame({"a": list("YN-"), "b": list("+-+")}))
    assert encoder.categories_ == {"a": ["N", "Y", "-"], "b": ["+", "-"]}


def test_a_model_that_learned_the_dot_as_a_level_predicts_as_before():
    encoder = TableEncoder(scale=False).fit(pd.DataFrame({"a": list("ANYY")}))
    encoder.categories_["a"][0] = "."
    found = encoder.transform(pd.DataFrame({"a": list(".NY")}))
    np.testing.assert_array_equal(found, [[0, 0], [1, 0], [0, 1]])


LINKS = "A1\tB1\t0.5\nB1\tC1\t0.25\n"
WIDE = "A1\tB1\t9606.P1\t9606.P2\t0.5\nB1\tC1\t9606.P2\t9606.P3\t0.25\n"
STRING = "#node1\tnode2\tnode1_string_id\tnode2_string_id\tcombined_score\n"


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (STRING + WIDE, None),
        (STRING + WIDE, ["node1", "node2", "combined_score"]),
        (STRING + WIDE, ["#node1", "node2", "combined_score"]),
        ("# version 12\n" + STRING.replace("#", "# ") + WIDE + STRING, None),
        ((STRING + WIDE).replace("\t", " "), None),
        ((STRING.replace("#", "# ") + WIDE).replace("\t", " "), None),
        ("Interactions\n\n" + STRING + WIDE, None),
        (LINKS.replace("\nB1", "\n# gene\tprotein\tlinks\nB1"), None),
        ("#a\tb\tscore\n" + LINKS, None),
        ("# gene and protein links, by score\n" + LINKS, None),
        (("# gene protein links\nfrom\tto\tweight\n" + LINKS).replace("\t", " "), None),
    ],
)
def test_a_header_marked_as_a_comment(file, text, columns):
    edges = read_gene_graph(file(text), columns=columns).to_frame()
    assert edges.to_numpy().tolist() == [["A1", "B1", 0.5], ["B1", "C1", 0.25]]


def test_a_marked_header_still_says_which_end_is_the_pathway(file):
    graph = read_gene_graph(file("# pathway\tgene\np53\tTP53\np53\tMDM2\n"))
    assert (graph.pathways, graph.genes) == (["p53"], ["MDM2", "TP53"])


def test_the_marked_header_of_a_gmt_file_is_no_pathway(tmp_path):
    (tmp_path / "a.gmt").write_text("#name\tsource\tgenes\np53\tna\tTP53\tMDM2\n")
    assert read_gene_graph(tmp_path / "a.gmt").pathways == ["p53"]
