"""MkDocs hooks that put files from outside docs/ on the site, so that none needs a second copy."""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
EXAMPLES = [f"examples/{path.name}" for path in ROOT.glob("examples/*.py")]
PAGES = {  # from the path in the repository to that on the site
    "README.md": "index.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
    "CHANGELOG.md": "CHANGELOG.md",
    **{path: f"{path}.md" for path in ["LICENSE", *EXAMPLES]},
}
SOURCES = {page: path for path, page in PAGES.items()}


def on_files(files, config):
    for path, page in PAGES.items():
        text = (ROOT / path).read_text("utf-8")
        if not path.endswith(".md"):
            text = f"# {path}\n\n````{'python' if path in EXAMPLES else 'text'}\n{text}````\n"
        files.append(File.generated(config, page, content=text))


def on_page_markdown(markdown, page, **_):
    """Links are written for the repository's layout. Lead them to the same files on the site."""
    here = page.file.src_uri
    folder = posixpath.dirname(SOURCES.get(here, f"docs/{here}"))

    def on_site(link):
        path = posixpath.normpath(posixpath.join(folder, link[0]))
        target = PAGES.get(path) or path.removeprefix("docs/")
        return posixpath.relpath(target, posixpath.dirname(here) or ".")

    return re.sub(r"(?<=\]\()[\w./-]+(?=[)#])", on_site, markdown)
