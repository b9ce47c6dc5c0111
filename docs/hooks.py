"""MkDocs hooks: the home page is the README, and the files in deploy/ are part of the site."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]


def on_files(files, config):
    for path in ROOT.glob("deploy/**/*"):
        if path.is_file():
            files.append(File.generated(config, path.relative_to(ROOT).as_posix(), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, page, **_):
    if page.file.src_uri == "index.md":
        return (ROOT / "README.md").read_text().replace("(docs/", "(")
    return markdown.replace("../deploy/", "deploy/")
