"""The rows that a benchmark trains: methods under their own names, and variants under the user's."""

import ast
import hashlib
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from common.errors import DgsegError, unwrapped
from common.evaluation.comparison import BASELINE, INTRA
from common.evaluation.names import check_own_name
from common.evaluation.recipe import Recipe
from common.evaluation.reserved import refuse_reserved
from common.methods import ABLATIONS, Method, method_class

# What is scored, and how. Rows that differed in these could not be compared.
_SCORING = ("task", "test_fraction", "one_way_asd", "survey", "split#test_fraction", "test#evaluator#one_way_asd")


@dataclass(frozen=True)
class Definition:
    """A row as it was asked for, such as ``Definition("early", "srw", values={"snr_stages": [1]})``.

    Attributes:
        values: options of the method, and settings of ``train.json``.
    """

    name: str
    method: str
    overlays: Sequence[str] = ()
    values: Mapping[str, Any] = field(default_factory=dict)


class Variant:
    """A definition, laid over the benchmark's recipe.

    Attributes:
        changes: the entries of ``train.json`` that differ from the recipe's.
        inherited: the recipe's options that reach the method.
        options: those, and the definition's own.
        code: a digest of the method's source if it is the user's own, or else empty.
    """

    def __init__(self, recipe: Recipe, definition: Definition) -> None:
        self.definition = definition
        self.name = definition.name
        self.method = BASELINE if self.name == definition.method == INTRA else definition.method
        if definition != Definition(self.name, self.name):
            check_own_name(self.name)
        kind = method_class(self.method)
        self.is_apart = self.name == INTRA or kind.adapts_at_test_time
        self.code = _code_digest(kind)

        taken = option_names(self.method)
        settings = {key: value for key, value in definition.values.items() if key not in taken}
        try:
            refuse_reserved(settings, "device", "keep_masks")
            self.changes = recipe.changes(definition.overlays, settings)
            self._check_changes(recipe)
        except DgsegError as error:
            hint = f" The options of {self.method} are: {', '.join(taken)}." if settings and taken else ""
            raise DgsegError(f"The variant {self.name} cannot be made. {error}{hint}") from None

        shared, varied = recipe.options(), recipe.options(self.changes)
        own = {key: value for key, value in varied.items() if key not in shared or shared[key] != value}
        own |= {key: value for key, value in definition.values.items() if key in taken}
        self.inherited = {key: value for key, value in varied.items() if key in taken and key not in own}
        self.options = self.inherited | own

    @property
    def settings(self) -> dict[str, Any]:
        return self.changes | {"method": self.method, "network_def#options": self.options}

    def _check_changes(self, recipe: Recipe) -> None:
        if not self.changes:
            if self.definition.overlays:
                raise DgsegError(f"{' with '.join(self.definition.overlays)} changes nothing in the recipe.")
            return
        refuse_reserved(self.changes, "device", "keep_masks")
        with unwrapped():
            recipe.open(self.changes | {"method": self.method})
        for name in _SCORING:
            # As text, since the command line leaves `true` so.
            if str(recipe.plain(name, self.changes)).lower() != str(recipe.plain(name)).lower():
                raise DgsegError(
                    f"It changes {name}, so its scores could not be compared with the others. Set that for the whole "
                    f"benchmark, or set it back in the variant with {name}=VALUE."
                )


def option_names(method: str) -> list[str]:
    """The options that a method takes, less those that its name fixes."""
    names: list[str] = []
    for ancestor in method_class(method).__mro__:
        parameters = inspect.signature(ancestor.__init__).parameters.values()  # type: ignore[misc]
        names += [each.name for each in parameters if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD)]
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            break
    fixed = {*inspect.signature(Method.__init__).parameters, *ABLATIONS.get(method, {})}
    return [name for name in dict.fromkeys(names) if name not in fixed]


def _code_digest(kind: type[Method]) -> str:
    """Of the files that define the class and its bases, other than dgseg's. Comments and layout do not count."""
    own = [base for base in kind.__mro__ if issubclass(base, Method) and not base.__module__.startswith("common.")]
    files = filter(None, map(inspect.getsourcefile, own))
    code = "".join(ast.unparse(ast.parse(Path(file).read_bytes())) for file in files)
    return hashlib.sha256(code.encode()).hexdigest() if code else ""
