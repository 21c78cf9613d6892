"""The settings that hold for each file: the caller's, over those of the nearest configuration."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from protolint.errors import UsageError
from protolint.files import absolute
from protolint.graph.model import Inputs
from protolint.options import Options
from protolint.project.config import Config, config_of, read_config
from protolint.project.patterns import Patterns
from protolint.project.selection import left_out, read_selection

StrPath = str | os.PathLike[str]


@dataclass(eq=False, kw_only=True)
class Project:
    """Each configuration is read once, so make a new project to see changes to one."""

    config: StrPath | None = None  # Used for every file, in place of the nearest.
    select: Sequence[str] | None = None  # Replaces the configuration's `select` and `ignore`.
    ignore: Sequence[str] = ()
    exclude: Sequence[str] = ()
    dialect: str | None = None
    proto: str | None = None
    inputs: Inputs = field(default_factory=dict)
    weights: Sequence[str] = ()
    against: str | None = None
    unsaved: Mapping[Path, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._configs: dict[Path, Config] = {}
        self._given = read_config(absolute(self.config), Path.cwd()) if self.config else None
        try:
            self._select = None if self.select is None else read_selection(self.select)
            self._ignore = read_selection(self.ignore)
            self._exclude = Patterns(Path.cwd(), self.exclude)
        except ValueError as error:
            raise UsageError(str(error)) from error

    def config_in(self, folder: Path) -> Config:
        """The configuration for the files of an absolute folder."""
        if self._given:
            return self._given
        if folder not in self._configs:
            found = config_of(folder)
            if found is None:
                at_top = folder == folder.parent
                found = Config(Path.cwd()) if at_top else self.config_in(folder.parent)
            self._configs[folder] = found
        return self._configs[folder]

    def config_for(self, path: StrPath) -> Config:
        return self.config_in(absolute(path).parent)

    def excludes(self, path: StrPath, *, folder: bool = False) -> bool:
        target = absolute(path)
        lists = (self._exclude, self.config_in(target.parent).exclude)
        return any(patterns and patterns.match(target, folder=folder) for patterns in lists)

    def options(self, path: StrPath) -> Options:
        config = self.config_for(path)
        return Options(
            inputs={**self.configured_inputs(path), **self.inputs},
            configured_inputs=self.configured_inputs,
            dialect=self.dialect or config.dialect,
            proto=self.proto or config.proto,
            weights=self.weights,
            against=self.against,
            unsaved=self.unsaved,
        )

    def configured_inputs(self, path: StrPath) -> Inputs:
        return {
            name: shape
            for pattern, shapes in self.config_for(path).inputs
            if pattern.match(absolute(path))
            for name, shape in shapes.items()
        }

    def disabled_rules(self, path: StrPath) -> set[str]:
        config = self.config_for(path)
        if self._select is None:
            disabled = left_out(config.select, config.ignore) | self._ignore.keys()
        else:
            disabled = left_out(self._select, self._ignore)
        for pattern, rules in config.per_file_ignores:
            if pattern.match(absolute(path)):
                disabled.update(rules)
        return disabled
