"""A page of the manual, as a Markdown renderer sees it."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt


@dataclass(frozen=True)
class Block:
    """A fenced block, and the heading that it is under."""

    heading: str
    language: str
    text: str


class Page:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.anchors: set[str] = set()
        self.links: list[str] = []
        self.blocks: list[Block] = []
        heading, uses = "", Counter[str]()
        tokens = MarkdownIt().enable("table").parse(path.read_text())
        for before, token in zip([None, *tokens], tokens):
            parts = token.children or []
            self.links += [part.attrs.get("href") or part.attrs["src"]
                           for part in parts if part.type in ("link_open", "image")]
            if before and before.type == "heading_open":
                heading = "".join(part.content for part in parts)
                # GitHub's rule: punctuation goes, and a heading that is repeated is numbered.
                anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
                self.anchors.add(f"{anchor}-{uses[anchor]}" if uses[anchor] else anchor)
                uses[anchor] += 1
            elif token.type == "fence":
                self.blocks.append(Block(heading, token.info.strip(), token.content))
