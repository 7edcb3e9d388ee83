"""`published`: figures that someone else measured."""

from pydantic import model_validator

from torchmatrix.basics.errors import UsageError
from torchmatrix.basics.text import suggestion
from torchmatrix.config.reader import Document
from torchmatrix.config.section import Section
from torchmatrix.config.settings import Figure
from torchmatrix.config.values import Text


class PublishedSpec(Section):
    source: Text = "published"
    """Who measured it, and on what."""
    workload: Text | None = None
    """The workload's name. It may be left out where there is only one."""
    seconds: dict[Text, Figure] = {}
    """A time for each row, by its name."""
    per_second: dict[Text, Figure] = {}
    """In place of `seconds`: a rate, such as iterations per second."""

    @model_validator(mode="after")
    def _one_kind_of_figure(self) -> "PublishedSpec":
        if bool(self.seconds) == bool(self.per_second) or len(self.seconds or self.per_second) < 2:
            raise ValueError(
                "give either `seconds` or `per_second` for two rows or more, "
                "such as `seconds: {old: 85, new: 16}`"
            )
        return self


def check_names(
    published: list[PublishedSpec], rows: list[str], workloads: list[str], document: Document
) -> None:
    for index, entry in enumerate(published):
        if entry.workload not in workloads and (entry.workload or len(workloads) > 1):
            problem = (
                f"no workload is named `{entry.workload}`"
                if entry.workload
                else "say which `workload` these figures are for"
            )
            where = document.where("published", index, "workload")
            raise UsageError(f"{where}: {problem}. {suggestion(entry.workload or '', workloads)}")
        for name in (name for name in entry.seconds or entry.per_second if name not in rows):
            key = "seconds" if entry.seconds else "per_second"
            where = document.where("published", index, key, name)
            raise UsageError(f"{where}: no row is named `{name}`. {suggestion(name, rows)}")
