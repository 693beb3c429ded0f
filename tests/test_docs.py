import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from cloudpulse.cli import COMMANDS, main

ROOT = Path(__file__).parents[1]


def test_the_signals_page_matches_the_catalog():
    table = subprocess.run([sys.executable, ROOT / "scripts/signal-table"], capture_output=True, text=True)
    assert (ROOT / "docs/signals.md").read_text() == table.stdout


def options_of(command):
    return [param for param in main.get_command(None, command).params if isinstance(param, click.Option)]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_explains_every_option(command):
    assert [option.name for option in options_of(command) if not option.help] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manuals_examples_use_options_that_their_command_has(command):
    manual = "\n".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    examples = re.findall(rf"cloudpulse {command}\b(.*?)(?: -- |[`#|\n])", manual)
    shown = set(re.findall(r" (--?[a-z][\w-]*)", " ".join(examples)))
    assert examples
    assert shown <= {name for option in options_of(command) for name in option.opts}


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_between_pages_lead_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append((page.name, file, anchor))
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []
