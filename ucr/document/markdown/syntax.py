"""A CommonMark parser for transcriptions of pages, in which `2*3*4` and `a<b` are more likely than markup.

Whoever transcribes a page rarely escapes what it shows. So each construct that would hide characters is
markup only where its surroundings say that it was meant, and is text elsewhere.
"""

import re
from collections import Counter
from collections.abc import Callable
from functools import cache

from markdown_it import MarkdownIt, rules_block, rules_inline
from markdown_it.common.utils import normalizeReference
from markdown_it.rules_block import StateBlock
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from mdit_py_plugins.footnote.index import footnote_def

from ucr.document.markdown.formulas import MATHS, find_formulas, is_formula
from ucr.document.markdown.html_tags import opens_html, tags_in
from ucr.document.markdown.pipe_tables import line_at, pipe_table
from ucr.document.markdown.words import is_spaced

BlockRule = Callable[[StateBlock, int, int, bool], bool]

_MAX_DEPTH = 60  # markdown-it drops what is nested deeper than its own limit, so we stop nesting before that
_ENCLOSED = {"$$": "$$", "\\[": "\\]", "<table": "</table>", "<pre": "</pre>"}
_ENVIRONMENT = re.compile(r"\\begin(\{(?:equation|align|gather|multline|eqnarray)\*?\})")
# Whoever escapes the signs in a path doubles its backslashes too. Only underscores are escaped wholesale.
_WINDOWS_PATH = re.compile(r"(?<!\S)[(\"']?(?:[A-Za-z]:|\\\\[\w.-]++)(?:\\[^\s\\]++)++\\?(?!\S)")
_MAX_PATH = 260
_EQUATION_NUMBER = re.compile(r"\s*+(\([\w.]{1,8}\))?")
_NOT_A_QUOTATION = re.compile(r">(?:[=\d]|>> | [\d.,]++ ?(?:%|$|(?!http|www|ibid)[a-zµ°]))")
_DEFINITION = re.compile(r"\[([^\[\]]++)\]:\s*+(\S*+)")
_ADDRESS = re.compile(r"://|^[</#]|^\.\.?/|^(?:mailto|data|tel|doi):|\w\.[a-z]{2,}|^$")
_LABEL = re.compile(r"\[([^\[\]]++)\](?!:)")
_FULL_REFERENCE = re.compile(r"(?<![\w\]])\[(?![\d\W]*+\])[^\[\]]++\]\[([^\[\]]++)\]")
_INLINE_LINK = re.compile(r"\[([^\[\]]*+)\]\(([^()]*+)\)")
_AUTOLINK = re.compile(r"<(?:\w++://|mailto:|[^\s<>:@]++@)")
_SENDER = re.compile(r"[A-Z]\w*+\"? $")  # as in "Ada Lovelace <ada@example.org>"
_NOTE_MARK = re.compile(r"\[\^([^\s\[\]]++)\]")
_IDENTIFIER = re.compile(r"[a-z][a-z\d_]*+|[A-Z][A-Z\d_]++")


@cache
def parser() -> MarkdownIt:
    """Build the parser.

    It adds the tokens `equation`, `maths`, `note_mark` and `footnote_reference`, which holds a footnote's
    text.
    """
    markdown = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])
    # Targets are dropped, so none is unsafe, and an address that is shown must stay as it was written.
    markdown.validateLink = lambda url: True  # type: ignore[method-assign]
    markdown.normalizeLinkText = lambda link: link  # type: ignore[method-assign]

    blocks, ends_prose = markdown.block.ruler, ["paragraph", "reference", "blockquote"]
    blocks.at("table", pipe_table, {"alt": ["paragraph", "reference"]})
    blocks.at("fence", _where(_is_fence, rules_block.fence), {"alt": [*ends_prose, "list"]})
    blocks.at("blockquote", _where(_is_quotation, rules_block.blockquote), {"alt": [*ends_prose, "list"]})
    blocks.at("list", _where(_has_room, rules_block.list_block), {"alt": ends_prose})
    blocks.at("reference", _where(_is_definition, rules_block.reference))
    blocks.at("html_block", _where(_is_html, rules_block.html_block), {"alt": ends_prose})
    blocks.before("reference", "footnote", _where(_has_room, footnote_def), {"alt": ends_prose})
    blocks.after("fence", "enclosed", _enclosed, {"alt": [*ends_prose, "list"]})

    markdown.inline.ruler.before("escape", "maths", _inline_maths)
    markdown.inline.ruler.before("maths", "path_separator", _path_separator)
    markdown.inline.ruler.before("link", "note_mark", _note_mark)
    markdown.inline.ruler.at("link", _link)
    markdown.inline.ruler.at("autolink", _autolink)
    markdown.core.ruler.push("false_markup", _restore_false_markup)
    return markdown


def _where(applies: Callable[[StateBlock, str], bool], rule: BlockRule) -> BlockRule:
    """Restrict a block rule to the lines for which `applies` holds."""

    def guarded(state: StateBlock, start: int, end: int, silent: bool) -> bool:
        return applies(state, line_at(state, start)) and rule(state, start, end, silent)

    return guarded


def _has_room(state: StateBlock, line: str) -> bool:
    return state.level < _MAX_DEPTH


def _is_fence(state: StateBlock, line: str) -> bool:
    """Whether a line may open a code fence. One such as `~~~ The End ~~~` is an ornament."""
    return not (line.startswith("~~~") and "~" in line.lstrip("~"))


def _is_quotation(state: StateBlock, line: str) -> bool:
    """Whether a line may open a quotation. `> 5 mg` is a comparison, and `>>> ` is Python's prompt."""
    return _has_room(state, line) and not _NOT_A_QUOTATION.match(line)


def _is_html(state: StateBlock, line: str) -> bool:
    if "tags" not in state.env:
        state.env["tags"] = tags_in(state.src)
    return opens_html(line, state.env["tags"])


def _is_definition(state: StateBlock, line: str) -> bool:
    """Whether a line defines a link that is used. Otherwise `[1]: Smith` is a line of a bibliography."""
    if not (definition := _DEFINITION.match(line)):
        return False
    if "uses" not in state.env:
        state.env["uses"] = [
            Counter(map(normalizeReference, pattern.findall(state.src)))
            for pattern in (_FULL_REFERENCE, _LABEL)
        ]
    (full, short), label = state.env["uses"], normalizeReference(definition[1])
    return label in full or (
        label in short and not label.isdecimal() and bool(_ADDRESS.search(definition[2]))
    )


def _enclosed(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse display maths, a table or <pre> up to its closing mark, ignoring any Markdown inside."""
    first = line_at(state, start)
    marks = _ENCLOSED
    if environment := _ENVIRONMENT.match(first):
        marks = {environment[0]: f"\\end{environment[1]}"}
    opening = next((mark for mark in marks if first.startswith(mark)), None)
    if opening is None or state.is_code_block(start):
        return False
    closing, lines = marks[opening], [first[len(opening) :]]
    while closing not in lines[-1]:
        number = start + len(lines)
        if number == end or (opening != closing and line_at(state, number).startswith(opening)):
            return False
        lines.append(line_at(state, number))
    inside, _, after = "\n".join(lines).partition(closing)
    if not (numbered := _EQUATION_NUMBER.fullmatch(after.rstrip())):
        return False
    if opening == "\\[" and len(lines) == 1 and not numbered[1] and not _reads_as_maths(inside):
        return False
    if not silent:
        state.line = start + len(lines)
        if opening.startswith("<"):
            state.push("html_block", "", 0).content = state.getLines(
                start, state.line, state.blkIndent, False
            )
        else:
            token = state.push("equation", "", 0)
            token.content = opening + inside + closing if environment else inside
            token.info = numbered[1] or ""
    return True


def _reads_as_maths(inside: str) -> bool:
    """Whether escaped brackets hold maths. Around words, or a number alone, they are plain brackets."""
    match = MATHS.fullmatch(f"${inside.strip()}$")
    return match is None or (is_formula(match) and not inside.isdecimal())


def _inline_maths(state: StateInline, silent: bool) -> bool:
    match = MATHS.match(state.src, state.pos, state.posMax)
    if not match or match["escaped"] or "`" in match[0]:  # with a backtick, it has run into a code span
        return False
    inside = match[match.lastgroup or 0]
    if match["bracketed"]:  # inside a line, \[1\] is a citation
        is_maths = any(find_formulas(match[0], brackets=False))
    elif match["inline"]:
        is_maths = inside.isdecimal() or _reads_as_maths(inside)
    else:
        is_maths = is_formula(match)
    if not is_maths:
        return False
    if not silent:
        dollars = "$$" if match.lastgroup in ("display", "bracketed") else "$"
        state.push("maths", "", 0).content = dollars + " ".join(inside.split()) + dollars
    state.pos = match.end()
    return True


def _path_separator(state: StateInline, silent: bool) -> bool:
    """Keep a backslash in a Windows path, even where the sign after it would look escaped."""
    if state.src[state.pos] != "\\" or state.src.startswith("\\_", state.pos):
        return False
    paths = _WINDOWS_PATH.finditer(state.src, max(state.pos - _MAX_PATH, 0), state.pos + _MAX_PATH)
    if not any(path.start() <= state.pos < path.end() for path in paths):
        return False
    shown = "\\*" if state.src.startswith("\\*", state.pos) else "\\"  # a wildcard opens no emphasis
    if not silent:
        state.pending += shown
    state.pos += len(shown)
    return True


def _note_mark(state: StateInline, silent: bool) -> bool:
    """Parse a footnote mark such as `[^1]`, whose note may be on another page.

    `[^a-z]` is a pattern, unless a note has that name.
    """
    if not (mark := _NOTE_MARK.match(state.src, state.pos, state.posMax)):
        return False
    if not (mark[1].isdecimal() or f":{mark[1]}" in state.env.get("footnotes", {}).get("refs", ())):
        return False
    if not silent:
        state.push("note_mark", "", 0).content = mark[1]
    state.pos = mark.end()
    return True


def _link(state: StateInline, silent: bool) -> bool:
    """Parse a link, but leave `f[i](x)` and `[12](a)` as text, since their targets are no addresses."""
    link = _INLINE_LINK.match(state.src, state.pos, state.posMax)
    if link and not _ADDRESS.search(link[2]):
        before = state.src[max(state.pos - 1, 0) : state.pos]
        if _is_operand(before) or not any(map(str.isalpha, link[1])):
            return False
    return rules_inline.link(state, silent)


def _autolink(state: StateInline, silent: bool) -> bool:
    """Parse an autolink only if it is an address. CommonMark would take `<std::vector>` for one too."""
    if not _AUTOLINK.match(state.src, state.pos):
        return False
    before = state.src[max(state.pos - 30, 0) : state.pos]
    follows_name = state.src[state.pos : state.pos + 5] != "<http" and _SENDER.search(before)
    return not follows_name and rules_inline.autolink(state, silent)


def _restore_false_markup(state: StateCore) -> None:
    """Turn the marks of emphasis and code that were not meant as such back into text."""
    for tokens in (block.children for block in state.tokens if block.children):
        tokens[:] = [token for token in tokens if token.type != "text" or token.content]
        opened = []
        for index, token in enumerate(tokens):
            if token.type in ("em_open", "strong_open"):
                opened.append(index)
            elif token.type in ("em_close", "strong_close"):
                start = opened.pop()
                inside = "".join(part.content or "x" for part in tokens[start + 1 : min(index, start + 20)])
                if not _is_emphasis(
                    token.markup, _text_at(tokens, start - 1), inside, _text_at(tokens, index + 1)
                ):
                    for mark in (tokens[start], token):
                        mark.type, mark.content, mark.nesting = "text", mark.markup, 0
            elif token.type == "code_inline" and _is_quoting(token.content, _text_at(tokens, index + 1)):
                token.type, token.content = "text", token.markup + token.content + token.markup


def _text_at(tokens: list[Token], index: int) -> str:
    return tokens[index].content if 0 <= index < len(tokens) and tokens[index].type == "text" else ""


def _is_emphasis(mark: str, before: str, inside: str, after: str) -> bool:
    if mark == "__" and _IDENTIFIER.fullmatch(inside):  # __init__, __FILE__
        return False
    if mark != "**" and not any(map(str.isalnum, inside)):  # *.* and (___)
        return False
    if mark == "**" and before[-1:].isalpha() and inside.isalpha():  # Hyper**T**ext
        return True
    if _is_operand(before[-1:]) or (mark != "**" and before.endswith((".", "^", "="))):  # 2*3*4, x^*y^*
        return False
    in_path = (before.endswith("/") and after.startswith("/")) or re.match(r"\.[a-z]", after)
    if mark == "*" and in_path:  # /*note*/, *draft*.txt
        return False
    # "The *n*th" is emphasis, but not "*args and a*b".
    return not (_is_letter(after[:1]) and (" " in inside or after[0].isdigit()) and mark == "*")


def _is_letter(character: str) -> bool:
    """Whether this is a letter or digit of a script with spaces.

    In Chinese, a mark that touches a word is no sign of anything.
    """
    return character.isalnum() and is_spaced(character)


def _is_operand(character: str) -> bool:
    return _is_letter(character) or character in (")", "]", "}")


def _is_quoting(code: str, after: str) -> bool:
    """Whether a code span is really quotations that backticks open, as in ``this'' and ``that''."""
    return "'" in code and code[0] != " " and code[-1] in " (" and after[:1].isalnum()
