"""Reads and edits torchmatrix-accepted.yaml, the findings that a team knows of, with reasons."""

import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torchmatrix.basics import paths
from torchmatrix.basics.errors import UsageError
from torchmatrix.config import reader
from torchmatrix.config import values as v
from torchmatrix.config.section import Section, validate
from torchmatrix.config.settings import Acceptance, Tolerance

FILE = "torchmatrix-accepted.yaml"
_HEAD = "# `torchmatrix check` passes these findings, until one grows past its sizes.\n"


class AcceptanceSpec(Section):
    reason: v.Paragraph
    finding: v.Scalar = ""
    """This is the finding as the report put it, for people to read."""
    workload: v.Text
    kind: v.Word[v.Text]
    key: v.Scalar = ""
    sizes: dict[v.Scalar, Tolerance] = {}


def read(root: Path) -> list[Acceptance]:
    if not (file := root / FILE).exists():
        return []
    document = reader.parse(reader.read_text(file), FILE, may_be_empty=True)
    if not isinstance(entries := document.data or [], list):
        raise UsageError(f"{document.where()}: expected a list. Start each entry with `- reason:`.")
    specs = (validate(AcceptanceSpec, entry, document, (n,)) for n, entry in enumerate(entries))
    found: dict[tuple[str, str, str], Acceptance] = {}
    for number, spec in enumerate(specs):
        entry = Acceptance(**spec.model_dump(), origin=document.where(number))
        if (first := found.setdefault((spec.workload, spec.kind, spec.key), entry)) is not entry:
            raise UsageError(f"{entry.origin}: this finding is also at {first.origin}. Keep one.")
    return list(found.values())


def latest(entries: Iterable[Acceptance]) -> list[Acceptance]:
    """Keeps the last entry for each finding."""
    return list({(entry.workload, entry.kind, entry.key): entry for entry in entries}.values())


def add(root: Path, entries: list[AcceptanceSpec]) -> Path:
    """An entry for the same finding is replaced. The others stay, with their comments."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError
    from ruamel.yaml.scalarstring import DoubleQuotedScalarString as Quoted

    places = {(a.workload, a.kind, a.key): n for n, a in enumerate(read(root))}
    file, yaml = root / FILE, YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    text = reader.read_text(file) if file.exists() else _HEAD
    try:
        written: Any = yaml.load(text) if places else []
    except YAMLError as error:
        raise UsageError(f"{file}: cannot be edited: {error}\nIndent it with spaces.") from None
    for entry in entries:
        keys = {k: Quoted(own) if isinstance(own, str) else own for k, own in entry if own}
        if (place := places.get((entry.workload, entry.kind, entry.key))) is None:
            written.append(keys)
        else:
            spellings = {reader.normal_key(key): key for key in written[place]}
            written[place].update({spellings.get(key, key): own for key, own in keys.items()})
    comments = [] if places else [f"{comment}\n" for comment in re.findall("#.*", text)]
    yaml.dump(written, out := io.StringIO())
    paths.write_whole(file.resolve(), "".join(comments) + out.getvalue())
    return file
