"""Convert pipe tables to HTML, with exactly the official spacing, since later offsets depend on it."""

from eval.scorer.scan import Span, spans


def rewrite_pipe_tables(text: str) -> str | None:
    """Replace the pipe tables in a text with HTML. Return None if there are fewer than two rows."""
    text += "\n"
    # Quirk: a row runs from any bar to the next bar at a line's end. So a stray bar swallows the prose
    # up to a table, and rows with trailing spaces stay text.
    rows = list(spans(text, [(r"\|", "|\n")]))
    if len(rows) < 2:
        return None
    tables: list[list[Span]] = []
    for row in rows:
        if tables and text.find("\n", tables[-1][-1].end, row.start) < 0:
            tables[-1].append(row)
        else:
            tables.append([row])
    lines, position = [], 0
    for table in tables:
        # Quirk: what precedes the table on its own line and on the line above is lost.
        lines += ("\n" * (position == 0) + text[position : table[0].start]).split("\n")[:-2]
        html = [line for row in table for line in _html_lines(row.body)]
        lines.append('\n\n<table border="1" >\n' + "\n".join(html) + "\n</table>\n\n")
        position = table[-1].end
    return "\n".join(lines + text[position:].split("\n")[:-1])


def _html_lines(row: str) -> list[str]:
    first, *others = f"|{row}|".split("\n")
    html = []
    for line in (first, *others[1:]):
        # Quirk: this is how the separator line vanishes, and it takes "10:30" along.
        cells = [cell.strip() for cell in line.split("|")[1:-1] if ":" not in cell and "---" not in cell]
        html += [
            "    <tr>",
            *(f'      <td colspan="1" rowspan="1">{cell}</td>' for cell in cells),
            "    </tr>",
        ]
    return html if len(html) > 2 else []
