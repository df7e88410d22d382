"""Reading back the labels that gpuseg wrote, by their note. This undoes ``label_codes``."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuseg.core.box import Box
from gpuseg.core.masks import whole_numbers
from gpuseg.files.errors import Refusal
from gpuseg.files.label_source import Coding, Decoded, LabelSource
from gpuseg.files.legend import GREY, label_colours
from gpuseg.files.note import NOTE_FORMAT


def as_written(stored: LabelSource, note: dict[str, Any], zero_is_data: bool) -> LabelSource:
    """The values that were written. An editor may have changed the palette or the mode and kept the note."""
    if note["kind"] != "labels":
        raise Refusal(f"the file holds gpuseg's {note['kind']} output, not labels")
    if note["gpuseg"] > NOTE_FORMAT:
        raise Refusal("the file was written by a newer gpuseg; upgrade to read it")
    form = note["form"]
    palette = {int(index): colour for index, colour in note.get("palette", {}).items()}
    if form == "palette":
        samples = _by_index(stored, palette or dict(enumerate(label_colours().tolist())))
        if samples is None:
            return stored
    elif form == "numbers" or stored.coding.kind == "colours":
        samples = stored
    elif stored.coding.palette:
        samples = stored.translated(stored.coding.palette)
    elif stored.grid.container in ("picture", "tiff"):  # An editor has saved it as grey.
        samples = stored.translated({grey: grey * GREY for grey in range(256)})
    else:  # The format has no palette.
        samples = stored.translated(palette)
    table = whole_numbers(np.array(note["table"]), "the note") if "table" in note else None
    nodata = None if zero_is_data and note["regions"] else note["nodata"]

    def decode(box: Box) -> Decoded:
        values, clear = samples.decode(box)
        missing = values == nodata
        if clear is not None:
            missing |= clear
        if table is not None:
            values = table.take(values)
        return (np.where(missing, np.int32(-1), values), missing) if missing.any() else (values, None)

    coding = Coding(
        "colours" if form == "colours" else "numbers",
        palette if form == "palette" and table is None else {},
        {int(value): name for value, name in note.get("names", {}).items()},
        regions=note["regions"],
        objects=note.get("objects", False),
        as_written=True,
        ndim=note.get("ndim"),
    )
    return replace(samples, decode=decode, coding=coding)


def _by_index(stored: LabelSource, palette: dict[int, int]) -> LabelSource | None:
    """The indices that the pixels had in ``palette``; None if the file has been painted in other colours."""
    coding = stored.coding
    if coding.kind != "colours" and (not coding.palette or palette.items() <= coding.palette.items()):
        return stored
    index_of = {colour: index for index, colour in palette.items()}
    indices = {value: index_of.get(coding.palette.get(value, value), -1) for value in stored.held_values()}
    if len(index_of) < len(palette) or -1 in indices.values():
        return None
    return stored.translated(indices)
