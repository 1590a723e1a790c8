"""Doctored results files, text that would break a careless report, and a reader of Markdown."""

from markdown_it import MarkdownIt

HOSTILE = (
    "</script><script>window.ran=1</script><img src=x onerror=window.ran=1><!-- ]]> &amp; "
    "@team #1 `a` ``b`` \\| c | **d** [e](f) {{ 7*7 }} {% if %} {# ${{ g }}"
)
UNRULY = HOSTILE + "\n```\n# heading\n## set x\n\x00\x1b[2J\x9b\u202e\ufffe"


def read_markdown(text):
    """The kinds of element in it, its prose, and its pieces of code."""
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    tokens += [child for token in tokens for child in token.children or []]
    prose = " ".join(token.content for token in tokens if token.type == "text")
    code = [token.content for token in tokens if token.type in ("code_inline", "fence")]
    return {token.type for token in tokens}, prose, code


def assert_stays_text(markdown):
    kinds, prose, code = read_markdown(markdown)
    assert not kinds & {"html_inline", "html_block", "link_open", "image"}
    for piece in ("script", "@team", "heading", "{{", "`"):
        assert piece not in prose
    assert any(HOSTILE in piece for piece in code)
    assert not set(markdown) & set("\x00\x1b\x9b\u202e")


def with_gaps(document, messages):
    """`guardbit report` works out the gaps afresh, from the coverage."""
    unread = {f"in{i}": message for i, message in enumerate(messages)}
    return document | {"coverage": document["coverage"] | {"unread": unread}}


def with_results(document, changes):
    """A results file with a changed copy of its first result for each of `changes`."""
    first = document["results"][0]
    results = [first | {"id": f"linear/{i}"} | change for i, change in enumerate(changes)]
    return document | {"results": results, "coverage": document["coverage"] | {"requests": {}}}


def spoil(document, text):
    """A results file of one failure, with this text wherever a kernel or a user can put any."""
    finding = {"check": text, "message": text}
    first = document["results"][0]
    change = dict.fromkeys(["id", "op", "kernel", "rerun", "where", "bundle"], text)
    change |= {key: [text] for key in ("notes", "said", "shrunk", "not_compared")}
    change |= {"status": "wrong", "findings": [finding], "cause": {"kind": text, "message": text}}
    change["behaviour"] = first["behaviour"] | {"paths": [text], "options": {text: text}}
    change["errors"] = first["errors"] | {"output": text}
    document["devices"]["cpu"]["fingerprint"]["cpu"] = text
    return with_gaps(with_results(document, [change]), [text]) | {"commit": text}
