"""Read gene graphs from GMT, SIF and edge-list files."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path

from skdtm.exceptions import DataError, listing
from skdtm.io.genes._graph import GeneGraph, check_graph_size
from skdtm.io.tables._cells import is_date, is_missing, is_number, tidy
from skdtm.io.tables._delimited import read_text
from skdtm.io.tables._descriptions import is_comment
from skdtm.io.tables._files import read_sheet, reading
from skdtm.io.tables._sheet import SEARCHED_ROWS, Row, check_size

__all__ = ["read_gene_graph"]

_END = re.compile(
    r"gene|protein|node|symbol|interactor|source|target|^(from|to|tf|regulator)$", re.I
)
_PATHWAY = re.compile(r"pathway|gene.?set|^(set|term|gs_name)$", re.I)
_WEIGHT = re.compile(r"(combined.?)?score|weight|confidence", re.I)


def read_gene_graph(
    path: str | Path, *, columns: Sequence[str] | None = None
) -> GeneGraph:
    r"""Read pathways or gene interactions from a file.

    Parameters
    ----------
    path : str or Path
        A ``.gmt`` file (per row a pathway, a description and its genes), a ``.sif``
        file (a gene, a relation and its partners), or else an edge list: two genes
        and perhaps a weight per row, with or without a header. Under a header
        such as ``pathway,gene``, each row puts a gene in a pathway. Files may be
        compressed, and rows that start with ``#`` are comments, unless the last
        of them above the links is their header.
    columns : list of str, optional
        In an edge list, the headers of the two ends and perhaps of the weight.
        Needed only where the header leaves them unclear.

    Returns
    -------
    GeneGraph
        The graph, for an estimator's `gene_graph`.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from skdtm.io import read_gene_graph
    >>> with TemporaryDirectory() as folder:
    ...     _ = Path(folder, "links.csv").write_text("TP53,MDM2\nEGFR,GRB2\n")
    ...     read_gene_graph(Path(folder, "links.csv"))
    <GeneGraph: 4 genes, 0 pathways, 2 edges>
    """
    path = Path(path).expanduser()
    suffixes = {suffix.lower() for suffix in path.suffixes}
    try:
        with reading(path):
            if ".gmt" in suffixes:
                graph = GeneGraph.from_pathways(*_fan_out(_cells(_tabbed(path))))
            elif ".sif" in suffixes:
                graph = GeneGraph.from_edges(*_fan_out(_cells(_tabbed(path))))
            else:
                graph = _edge_list(_cells(iter(read_sheet(path))), columns)
        if not len(graph.edges):
            raise DataError(
                "it holds no links. A GMT file has tabs between its cells, and an "
                "edge list two genes on each row."
            )
    except DataError as error:
        raise DataError(f"Cannot read the gene graph {path}: {error}") from None
    return graph


def _tabbed(path: Path) -> Iterator[Row]:
    """Yield the rows of a file that is no table: each has a length of its own."""
    text = read_text(path)
    check_size(text.count("\n"), 0)
    for number, line in enumerate(text.replace('"', "").split("\n"), 1):
        check_size(1, line.count("\t"))
        if line.strip():
            yield number, line.split("\t")


def _cells(rows: Iterator[Row]) -> Iterator[Row]:
    """Yield tidy rows, split at spaces where nothing else divides the file."""
    head: list[Row] = []
    for row in rows:
        if head and is_comment(row[1]) and is_comment(head[-1][1]):
            head.pop()  # only the last of several comments can be a header
        head.append(row)
        if len(head) == SEARCHED_ROWS:
            break
    spaced = all(len(cells) == 1 for _, cells in head if not is_comment(cells))
    # A few thousand names recur in millions of rows; this also stores each once.
    clean = lru_cache(maxsize=2**17)(tidy)
    for number, cells in chain(head, rows):
        cells = list(map(clean, cells[0].split() if spaced else cells))
        while cells and not cells[-1]:
            cells.pop()
        yield number, cells


def _fan_out(rows: Iterable[Row]) -> tuple[list[str], list[str]]:
    """Link the first cell of each row to every cell from the third on."""
    sources: list[str] = []
    targets: list[str] = []
    seen: set[str] = set()
    for number, cells in rows:
        if is_comment(cells):
            continue
        members = [cell for cell in cells[2:] if cell in seen or not is_missing(cell)]
        check_graph_size(len(targets) + len(members))
        if members and not cells[0]:
            raise DataError(f"row {number} has no name in its first cell.")
        _check_names(members, number, seen)
        sources += cells[:1] * len(members)
        targets += members
    return sources, targets


def _edge_list(rows: Iterator[Row], columns: Sequence[str] | None) -> GeneGraph:
    columns = None if columns is None else [name.lstrip("# ") for name in columns]
    head = list(islice(rows, SEARCHED_ROWS))
    header, head = _split_header(head, columns)
    first, second, *weighted = _choose_columns(header, head, columns)
    sources, targets, weights = [], [], []
    seen: set[str] = set()
    for number, cells in chain(head, rows):
        if cells == header or is_comment(cells):
            continue  # files that were joined end to end
        if len(cells) <= max(first, second, *weighted):
            raise DataError(
                f"row {number} ({listing(cells)}) lacks a gene or a weight. Complete "
                "the row or delete it."
            )
        if not header and len(cells) > 2 + len(weighted):
            raise DataError(f"row {number} has more cells than the rows above it.")
        _check_names((cells[first], cells[second]), number, seen)
        sources.append(cells[first])
        targets.append(cells[second])
        weights += [_weight(cells[j], number) for j in weighted]
    in_pathways = header and _PATHWAY.search(header[first])
    build = GeneGraph.from_pathways if in_pathways else GeneGraph.from_edges
    return build(sources, targets, weights or None)


def _split_header(
    head: list[Row], columns: Sequence[str] | None
) -> tuple[list[str], list[Row]]:
    """Find the header, if there is one, and drop it with any title above."""
    for i, (_, row) in enumerate(head):
        cells = _unmarked(row)
        if is_comment(row) and not _could_head(cells, head[:i], head[i + 1 :]):
            continue
        if columns is not None:
            found = set(columns) <= set(cells)
        else:
            words = [c for c in cells if _END.search(c) or _PATHWAY.search(c)]
            named = len(words) > 1 and not _among_its_like(cells, head)
            found = named or any(map(_WEIGHT.fullmatch, cells[2:]))
        if found:
            # A comment on genes and proteins may stand above the real header.
            if is_comment(row) and (own := _split_header(head[i + 1 :], None))[0]:
                return own
            return cells, head[i + 1 :]
    if columns is not None:
        raise DataError(f"no row has the headers {listing(map(repr, columns))}.")
    head = [row for row in head if not is_comment(row[1])]
    start = next((i for i, (_, cells) in enumerate(head) if len(cells) > 1), len(head))
    return [], head[start:]


def _unmarked(cells: Sequence[str]) -> list[str]:
    """Remove the mark from a header such as STRING's ``#node1``."""
    if not is_comment(cells):
        return list(cells)
    first = cells[0].lstrip("# ")
    return [first, *cells[1:]] if first else list(cells[1:])


def _could_head(cells: list[str], above: list[Row], below: list[Row]) -> bool:
    """Tell whether a comment is as wide as the links, none of which precede it."""
    links = (row for _, row in above if not is_comment(row) and all(row))
    before = len(cells) in map(len, links)
    after = any(len(row) == len(cells) for _, row in below)
    return after and not before


def _among_its_like(cells: list[str], head: list[Row]) -> bool:
    """Tell genes that are themselves called gene1 and gene2 from a header."""

    def words(row: list[str]) -> list[str]:
        return [found[0].lower() for found in map(_END.search, row) if found]

    own = words(cells)
    return len(own) > 1 and any(row != cells and words(row) == own for _, row in head)


def _choose_columns(
    header: list[str], body: list[Row], columns: Sequence[str] | None
) -> list[int]:
    """Locate the two ends, a pathway first, and then the weight if there is one."""
    if not header:
        width = len(body[0][1]) if body else 2
        if width > 3:
            raise DataError(
                f"it has {width} columns and no header that says which hold the genes. "
                "Name their headers in `columns`; a GMT file must end in .gmt."
            )
        return list(range(width))
    if columns is not None:
        chosen = [header.index(name) for name in columns]
        ends, weight = chosen[:2], chosen[2:]
    else:
        weight = [j for j, name in enumerate(header) if _WEIGHT.fullmatch(name)]
        others = [j for j, name in enumerate(header) if name and j not in weight]
        ends = [
            j for j in others if _END.search(header[j]) or _PATHWAY.search(header[j])
        ]
        if len(ends) > 2 and (weight or ends == others):
            # STRING's node1_string_id only says more about node1.
            names = [name.lstrip("#").lower() for name in header]
            stems = tuple(names[j] + mark for j in ends for mark in "_. ")
            ends = [j for j in ends if not names[j].startswith(stems)]
        ends = others if len(others) == 2 else ends
    if len(ends) != 2 or len(weight) > 1:
        raise DataError(
            f"it is unclear which of {listing(map(repr, header))} hold the two genes "
            "and the weight. Name two or three of them in `columns`."
        )
    return sorted(ends, key=lambda j: not _PATHWAY.search(header[j])) + weight


def _check_names(names: Iterable[str], row: int, seen: set[str]) -> None:
    for name in names:
        if name in seen:
            continue
        if is_missing(name):
            raise DataError(f"row {row} lacks a gene. Complete the row or delete it.")
        if is_date(name):
            raise DataError(
                f"row {row} holds the date {name!r}. Spreadsheets turn genes such as "
                "SEPT2 and MARCH1 into dates: restore the name."
            )
        if is_number(name) and "." in name:
            raise DataError(
                f"row {row} has the number {name} where a gene should be. An edge list "
                "needs two columns of genes before its weights."
            )
        seen.add(name)
        check_graph_size(0, len(seen))


def _weight(cell: str, row: int) -> float:
    text = cell.replace(",", ".")
    if not is_number(text) or re.fullmatch(r"[1-9]\d?\d?,\d{3}", cell):
        raise DataError(
            f"row {row} has {cell!r} where a weight should be. Write it as a plain "
            "number with a decimal point, or name the right headers in `columns`."
        )
    return float(text)
