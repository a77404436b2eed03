"""Every link in the manual leads somewhere, and every page can be found."""

import re
import tomllib
from urllib.parse import unquote, urlsplit

from support.programs import CHECKOUT

from .pages import Page

MANUAL = sorted((CHECKOUT / "docs").rglob("*.md"))
PAGES = [CHECKOUT / "README.md", *MANUAL, *sorted(CHECKOUT.glob("tools/*/*/README.md"))]


def dead_links(paths):
    """The links to a file or a heading that does not exist. Those to other sites are not followed."""
    pages = {path: Page(path) for path in paths}
    dead = []
    for path, page in pages.items():
        for link in page.links:
            url = urlsplit(link)
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            anchors = pages[target].anchors if target in pages else set()
            if not url.scheme and not (target.exists() and url.fragment in {"", *anchors}):
                dead.append(f"{path.name}: {link}")
    return dead


def test_a_dead_link_is_noticed(tmp_path):
    first, second = tmp_path / "a.md", tmp_path / "b.md"
    first.write_text("# `[[a_b]]`, c\n\n## Twice\n\n## Twice\n\n```sh\n# Comment [x](code.md)\n```\n")
    second.write_text("| [x](a.md#a_b-c) | [x](a.md#twice-1) | [x](a.md#comment) |\n|-|-|-|\n\n"
                      "[two\nlines](c.md) ![x](c.svg) [x](#twice) [x](https://example.com/c.md)\n")
    assert dead_links([first, second]) == ["b.md: a.md#comment", "b.md: c.md", "b.md: c.svg", "b.md: #twice"]


def test_every_link_and_anchor_resolves():
    dead = dead_links(PAGES)
    assert not dead, "\n".join(dead)


def test_the_readme_lists_every_page():
    listed = {CHECKOUT / urlsplit(link).path for link in Page(CHECKOUT / "README.md").links}
    assert [path for path in MANUAL if path not in listed] == []


def test_the_pages_that_the_source_names_exist():
    sources = [path for folder in ("src", "include", "deploy") for path in (CHECKOUT / folder).rglob("*")]
    named = {name for path in sources if path.is_file()
             for name in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text(errors="replace"))}
    assert named and [name for name in sorted(named) if not (CHECKOUT / name).exists()] == []


def test_every_toml_example_parses():
    examples = [block.text for path in PAGES for block in Page(path).blocks if block.language == "toml"]
    assert examples and all(tomllib.loads(example) for example in examples)
