"""MkDocs hooks that let pages written for GitHub work on the site, with no network."""

import posixpath
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
LINK_OUT_OF_DOCS = re.compile(r"\]\(\.\./([^)#]+)")
FORMULA = re.compile(r"^```math\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Add the README as the home page, and a page for each source file that is linked to."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    home = re.sub(r"\]\((?!http|#)", "](../", readme).replace("](../docs/", "](")
    files.append(File.generated(config, "index.md", content=home))
    pages = "".join(page.content_string for page in files.documentation_pages())
    for name in sorted(set(LINK_OUT_OF_DOCS.findall(pages)) - {"README.md"}):
        source = (ROOT / name).read_text(encoding="utf-8")
        language = "python" if name.endswith(".py") else "text"
        page = f"# `{name}`\n\n````{language}\n{source}````\n"
        files.append(File.generated(config, f"source/{name}.md", content=page))


def on_page_markdown(markdown: str, page: Page, **rest: object) -> str:
    if posixpath.dirname(page.file.src_uri):
        return markdown
    markdown = markdown.replace("](../README.md", "](index.md")
    markdown = LINK_OUT_OF_DOCS.sub(r"](source/\1.md", markdown)
    markdown = markdown.replace("<details>", '<details class="note" markdown="1">')
    return FORMULA.sub(lambda found: f"<div>{convert(found[1], display='block')}</div>", markdown)
