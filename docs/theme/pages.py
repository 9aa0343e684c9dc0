"""MkDocs hooks that let the same Markdown serve a code host and the site."""

import html
import posixpath
import re
from pathlib import Path

from math_core import LatexToMathML
from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[2]
LINK = re.compile(r"(?<=\]\()(?!https?:)[^)#\s]+(?=[^)\s]*\))")
MATHS = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.S)


def on_files(files, config):
    """Add a page for each file outside docs/ that a page links to, starting with the README."""
    waiting = ["README.md", *(f"docs/{page.src_uri}" for page in files.documentation_pages())]
    while waiting:
        path = waiting.pop()
        text = _markdown(path)
        if _page(path) not in files.src_uris:
            page = File.generated(
                config, _page(path), content=text, inclusion=InclusionLevel.NOT_IN_NAV
            )
            files.append(page)
        else:
            page = files.src_uris[_page(path)]
        linked = {_target(path, link) for link in LINK.findall(text) if path.endswith(".md")}
        waiting += [
            target
            for target in linked - {*waiting}
            if not target.startswith("docs/") and _page(target) not in files.src_uris
        ]
        if path.endswith(".md"):
            page.content_string = _relinked(text, path)
    return files


def on_page_content(content, **_):
    """Typeset LaTeX as MathML, which browsers draw with no script."""
    convert = LatexToMathML().convert_with_local_state
    return MATHS.sub(lambda m: convert(html.unescape(m[2]), displaystyle=m[1] == "div"), content)


def _markdown(path):
    """A file of the repository as a page: Markdown as it is, code in a block, a folder's names."""
    source = ROOT / path
    if source.suffix == ".md":
        return source.read_text("utf-8")
    if source.is_dir():
        text = "\n".join(sorted(each.name for each in source.glob("[!_.]*")))
    else:
        text = source.read_text("utf-8")
    language = source.suffix[1:] or "text"
    return f"---\nsearch: {{exclude: true}}\n---\n# `{path}`\n\n````{language}\n{text}\n````\n"


def _page(path):
    """Where a file of the repository is on the site."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return "index.md" if path == "README.md" else f"source/{path.removesuffix('.md')}.md"


def _target(path, link):
    return posixpath.normpath(posixpath.join(posixpath.dirname(path), link))


def _relinked(text, path):
    folder = posixpath.dirname(_page(path)) or "."
    return LINK.sub(lambda link: posixpath.relpath(_page(_target(path, link[0])), folder), text)
