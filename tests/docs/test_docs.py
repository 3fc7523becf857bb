import re
import subprocess
import sys
from pathlib import Path

import pytest

import cifar10
from cifar10.doctor import self_test
from docs.tools import flag_reference
from tests.docs import checks

ROOT = Path(__file__).parents[2]
README, TUTORIAL = ROOT / "README.md", ROOT / "docs" / "tutorial.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
SOURCES = [
    *ROOT.glob("*.py"),
    *(p for d in ("cifar10", "benchmarks", "examples") for p in ROOT.glob(f"{d}/**/*.py")),
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_and_excerpts_equal_the_source(page):
    assert checks.broken_links(page) == []
    assert checks.stale_excerpts(page, ROOT) == []


def test_pointers_in_the_code_resolve():
    assert [found for source in SOURCES for found in checks.broken_pointers(source, ROOT)] == []


def test_code_and_tutorial_link_both_ways():
    lessons = dict(
        zip(
            checks.anchors(TUTORIAL),
            re.split(r"^#+ ", checks.prose(TUTORIAL), flags=re.M)[1:],
            strict=True,
        )
    )
    assert "(#training-a-model-using-multiple-gpu-cards)" in lessons["overview"]
    pointers = {a for s in SOURCES for a in re.findall(r"tutorial\.md#([\w-]+)", s.read_text())}
    assert [anchor for anchor in pointers if "](../" not in lessons[anchor]] == []


@pytest.mark.parametrize(
    "page", [README, TUTORIAL, ROOT / "docs" / "api.md"], ids=lambda page: page.name
)
def test_snippets_and_commands_run(page, cli, monkeypatch):
    load = cifar10.load_dataset

    def shapes_instead(dataset=None, *arguments, **options):
        return load("shapes", *arguments, **options)

    monkeypatch.setattr(cifar10, "load_dataset", shapes_instead)
    monkeypatch.setattr(self_test, "SECONDS_PER_TIMING", 0.01)
    monkeypatch.setattr(self_test, "MODES", ["cpu_average"])
    assert checks.failing_examples(page, ROOT, cli) == []


def test_the_flag_reference_matches_the_flags():
    page = flag_reference.PAGE.read_text()
    assert page == flag_reference.updated(page), "run: python -m docs.tools.flag_reference"
    wrong = page.replace("--num_gpus=1", "--num_gpus=2")
    assert wrong != flag_reference.updated(wrong)


def test_the_site_builds_with_githubs_anchors_and_nothing_from_outside(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", f"--site-dir={tmp_path}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for page in PAGES[1:]:
        html = (tmp_path / f"{page.stem}.html").read_text()
        assert re.findall(r'<h\d id="(.*?)"', html) == checks.anchors(page)
        assert not re.search(r'<(script|link|img)[^>]*(src|href)="(https?:)?//', html)
    assert "<math" in (tmp_path / "tutorial.html").read_text()
    assert "average_gradients" in (tmp_path / "search" / "search_index.json").read_text()


@pytest.mark.parametrize(
    "fault",
    [
        "[a](gone.md)",
        "# Here\n[a](#there)",
        '<a name="by-hand"></a>',
        "# Twice\n# Twice",
        "See docs/tutorial.md#no-such-section",
        "<!-- from cifar10/state.py -->\n```python\nclass OldState:\n```",
        "```python\n1 / 0\n```",
        "```python\nprint(1)\n```\n<!-- prints -->\n```text\n2\n```",
        "```sh\npython cifar10_eval.py --no_such_flag\n```",
        "```sh\nmake no-such-target\n```",
        "```sh\nno-such-program\n```",
    ],
)
def test_each_kind_of_fault_is_caught(fault, cli):
    page = Path("page.md")
    page.write_text(f"{fault}\n")
    problems = checks.broken_links(page) + checks.broken_pointers(page, ROOT)
    problems += checks.stale_excerpts(page, ROOT) + checks.failing_examples(page, ROOT, cli)
    assert len(problems) == 1
