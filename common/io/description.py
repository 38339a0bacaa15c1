"""How a structure is coded, drawn and measured, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from common.errors import DgsegError

CATEGORIES = ("anatomy", "abnormality", "tissue")
# None is the blue in which previews draw a label.
COLOURS = ((255, 255, 0), (0, 255, 255), (255, 0, 255), (255, 128, 0), (0, 255, 0), (255, 64, 64), (255, 255, 255))
# DICOM's limits on a code's scheme and meaning.
_LONGEST_SCHEME, _LONGEST_MEANING = 16, 64


@dataclass(frozen=True, kw_only=True)
class Description:
    """What a task says of one structure. With no code, DICOM calls it tissue, under the structure's name.

    Attributes:
        category: ``anatomy``, ``abnormality`` or ``tissue``.
        code: what it is, as a DICOM code's value, scheme and meaning.
        region: where it lies, in the same form.
        synonyms: other names that its segment may have in a label.
        colour: red, green and blue from 0 to 255, for previews and DICOM viewers.
        measurements: the options of each measurement, under its name. The option ``column`` names its column of
            results, and ``code`` gives a ratio its DICOM code.
        may_be_cut: the image's edge cuts this structure in sound images too, so that is no reason for review.

    Example:
        ``Description(category="anatomy", code=["10200004", "SCT", "Liver"], measurements={"volume_ml": {}})``
    """

    category: str = "tissue"
    code: Sequence[str] | None = None
    region: Sequence[str] | None = None
    synonyms: Sequence[str] = ()
    colour: Sequence[int] | None = None
    measurements: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    may_be_cut: bool = False

    def __post_init__(self) -> None:
        if self.category not in CATEGORIES:
            raise DgsegError(f"A structure's category is {self.category!r}. Use one of {', '.join(CATEGORIES)}.")
        for code in (self.code, self.region):
            if code is not None and not _is_code(code):
                raise DgsegError(
                    f"{code!r} is not a DICOM code. Give its value, its scheme and a meaning of at most "
                    f'{_LONGEST_MEANING} characters, each as text: ["10200004", "SCT", "Liver"].'
                )
        if not (isinstance(self.synonyms, list | tuple) and all(isinstance(name, str) for name in self.synonyms)):
            raise DgsegError(f'synonyms is {self.synonyms!r}. Give a list of names: ["Prostata", "WG"].')
        if self.colour is not None and not (len(self.colour) == 3 and all(part in range(256) for part in self.colour)):
            raise DgsegError(f"{self.colour!r} is not a colour. Give red, green and blue from 0 to 255.")
        if not isinstance(self.measurements, Mapping):
            raise DgsegError(f'measurements is {self.measurements!r}. Give names and options: {{"volume_ml": {{}}}}.')

    def columns(self, structure: str) -> dict[str, str]:
        """The column of each measurement, under the measurement's name."""
        return {name: options.get("column", f"{structure}_{name}") for name, options in self.measurements.items()}


Descriptions = Mapping[str, Description]


def colour_of(structure: str, number: int, descriptions: Descriptions | None) -> tuple[int, ...]:
    """The stated colour of the structure that comes ``number``-th, from 0, or the next of the usual ones."""
    stated = (descriptions or {}).get(structure, Description()).colour
    return tuple(stated or COLOURS[number % len(COLOURS)])


def _is_code(code: Any) -> bool:
    is_three_texts = isinstance(code, list | tuple) and len(code) == 3 and all(isinstance(part, str) for part in code)
    return is_three_texts and all(code) and len(code[1]) <= _LONGEST_SCHEME and len(code[2]) <= _LONGEST_MEANING
