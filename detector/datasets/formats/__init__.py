"""The label formats. To add one, add a module here and a row, in any position, to `FORMATS`."""

from detector.core.errors import DetectError
from detector.datasets.formats import (
    bare_table,
    coco,
    createml,
    cvat,
    edge_impulse,
    face_lists,
    imglab,
    kitti,
    label_studio,
    labelme,
    open_images,
    pascal,
    table,
    via,
    voc,
    yolo,
)
from detector.datasets.label_file import Format, LabelFile

_TABLES = (".csv", ".tsv", ".txt")

FORMATS = (
    Format("VOC XML", (".xml",), voc.recognises, voc.read, per_image=True),
    Format("imglab XML", (".xml",), imglab.recognises, imglab.read),
    Format("CVAT XML", (".xml",), cvat.recognises, cvat.read),
    Format("COCO JSON", (".json",), coco.recognises, coco.read),
    Format("LabelMe JSON", (".json",), labelme.recognises, labelme.read, per_image=True),
    Format("Label Studio JSON", (".json",), label_studio.recognises, label_studio.read),
    Format("CreateML JSON", (".json",), createml.recognises, createml.read),
    Format("VIA JSON", (".json",), via.recognises, via.read),
    Format("Edge Impulse", (".labels",), edge_impulse.recognises, edge_impulse.read),
    Format("YOLO", (".txt",), yolo.recognises, yolo.read, per_image=True),
    Format("KITTI", (".txt",), kitti.recognises, kitti.read, per_image=True),
    Format("PASCAL text", (".txt",), pascal.recognises, pascal.read, per_image=True),
    Format("FDDB", (".txt",), face_lists.is_fddb, face_lists.read_fddb),
    Format("WIDER FACE", (".txt",), face_lists.is_wider, face_lists.read_wider),
    Format("CSV", _TABLES, table.recognises, table.read),
    Format("CSV with no header", _TABLES, bare_table.recognises, bare_table.read),
    Format("Open Images CSV", _TABLES, open_images.recognises, open_images.read, partial=True),
)
SUFFIXES = frozenset(suffix for each in FORMATS for suffix in each.suffixes)


def format_of(file: LabelFile) -> Format | None:
    """Return the format that recognises the file, if any. Raise if more than one does."""
    suffix = file.path.suffix.lower()
    found = [each for each in FORMATS if suffix in each.suffixes and each.recognises(file)]
    if len(found) > 1:
        raise DetectError(f"{file.path} could be {found[0].name} or {found[1].name}.")
    return found[0] if found else None
