"""The list of classes: a colour to paint with, and a name."""

from typing import Any

from magicgui.widgets import Container, LineEdit, PushButton
from napari.utils.colormaps import label_colormap
from psygnal import Signal

_MOST_CLASSES = 255


class ClassList(Container):
    chosen = Signal(int)
    """The value of the class whose colour was clicked."""

    def __init__(self) -> None:
        self.add_button = PushButton(text="Add a class")
        super().__init__(widgets=[self.add_button], labels=False)
        self.margins = (0, 0, 0, 0)
        self.swatches: dict[int, PushButton] = {}
        self.fields: dict[int, LineEdit] = {}
        self._colormap: Any = label_colormap(49, 0.5)  # What a new Labels layer has.
        self.add_button.clicked.connect(self._add_next)
        self.include({1: "", 2: ""})

    @property
    def names(self) -> dict[int, str]:
        """Of the classes that have one."""
        return {value: field.value.strip() for value, field in self.fields.items() if field.value.strip()}

    def include(self, names: dict[int, str]) -> None:
        """Add the classes that are not listed yet, and name those that have no name."""
        for value, name in sorted(names.items()):
            if value not in self.fields:
                self._add_row(value)
            self.fields[value].value = self.fields[value].value or name

    def _add_next(self) -> None:
        value = min(max(self.fields) + 1, _MOST_CLASSES)
        self.include({value: ""})
        self.chosen.emit(value)

    def _add_row(self, value: int) -> None:
        swatch = PushButton(text=str(value), tooltip="Paint this class")
        red, green, blue = (round(255 * part) for part in self._colormap.map(value)[:3])
        ink = "black" if red + 2 * green + blue > 500 else "white"
        swatch.native.setStyleSheet(f"background: rgb({red}, {green}, {blue}); color: {ink}; min-width: 30px")
        swatch.clicked.connect(lambda: self.chosen.emit(value))
        field = LineEdit()
        field.native.setPlaceholderText("name")
        row: Any = Container(widgets=[swatch, field], layout="horizontal", labels=False)
        row.margins = (0, 0, 0, 0)
        self.insert(len(self) - 1, row)
        self.swatches[value] = swatch
        self.fields[value] = field
