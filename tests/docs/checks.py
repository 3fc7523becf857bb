"""Checks that keep the docs true. Each returns a list of problems.

A code block is checked by its language, and by the comment on the line above it:

    ```sh                              commands, which are run
    ```python                          a snippet, which is run
    <!-- prints -->  ```text           exactly what the snippet before it prints
    <!-- from PATH -->  ```python      lines of that source file
"""

import contextlib
import io
import re
import shlex
import subprocess
import textwrap
from typing import NamedTuple

FENCE = re.compile(r"^(?:<!-- (.*?) -->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)
INSTALLING = ("python3 -m venv", "source .venv/", "pip install")  # .ci/run does these


class Block(NamedTuple):
    note: str
    language: str
    text: str


def blocks(page):
    return [Block(*found) for found in FENCE.findall(page.read_text())]


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    """GitHub's rule: lower case, no punctuation, hyphens for spaces."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def leads_nowhere(folder, link, page=None):
    path, _, anchor = link.partition("#")
    target = folder / path if path else page
    return not target.is_file() or bool(anchor and anchor not in anchors(target))


def broken_links(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))
    problems = [link for link in links if leads_nowhere(page.parent, link, page)]
    problems += re.findall(r"<\w+ [^>]*\b(?:name|id)=|\{:? ?#", prose(page))  # placed by hand
    return problems + [a for a in set(anchors(page)) if anchors(page).count(a) > 1]


def broken_pointers(source, root):
    pointers = re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", source.read_text())
    return [pointer for pointer in pointers if leads_nowhere(root, pointer)]


def stale_excerpts(page, root):
    def in_source(block):
        source = (root / block.note.removeprefix("from ")).read_text()
        return any(f"\n{textwrap.indent(block.text, ' ' * n)}" in source for n in (0, 4, 8, 12))

    return [b.text for b in blocks(page) if b.note.startswith("from ") and not in_source(b)]


def failing_examples(page, root, run_command):
    """Run a page's snippets and commands in order, as a reader would."""
    problems, names, printed = [], {}, io.StringIO()
    for block in blocks(page):
        if block.language == "python" and not block.note:
            try:
                with contextlib.redirect_stdout(printed := io.StringIO()):
                    exec(block.text, names)
            except Exception as error:
                problems.append(f"{block.text} raised {error!r}")
        elif block.note == "prints" and block.text != printed.getvalue():
            problems.append(f"printed\n{printed.getvalue()}and not\n{block.text}")
        elif block.language == "sh":
            for line in block.text.replace("\\\n", "").splitlines():
                if problem := _run_line(line, root, run_command):
                    problems.append(f"{line}: {problem}")
    return problems


def _run_line(line, root, run_command):
    words = shlex.split(line, comments=True)
    if not words or line.startswith(INSTALLING):
        return None
    if words[0] == "make":  # it would install, so only ask what it would do
        return subprocess.run(["make", "-n", *words[1:]], cwd=root, capture_output=True).stderr
    if words[0] == "tensorboard":  # it would serve until stopped, so only parse its flags
        from tensorboard import default, program

        program.TensorBoard(default.get_plugins()).configure(words)
        return None
    scripts = {"cifar10_multi_gpu_train.py": "train", "cifar10_eval.py": "eval"}
    if words[0] == "python" and words[1] in scripts:
        words = ["cifar10", scripts[words[1]], *words[2:]]
    if words[0] != "cifar10":
        return "no way to run this is known"
    result = run_command(*_shortened(words[1:], root))
    return result.err if result.status else None


def _shortened(words, root):
    words = [re.sub(r"(^|=)(?=examples/|docs/)", rf"\1{root}/", word) for word in words]
    if words[0] not in ("train", "launch"):
        return words
    kept = [word for word in words if not word.startswith("--epochs")]
    return [*kept, "--dataset=shapes", "--max_steps=2", "--batch_size=2"]
