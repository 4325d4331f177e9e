"""Writers of boxes in every format, independent of the product's own exports.

`images` maps a path under `root` to its width, height and (x1, y1, x2, y2) boxes.
"""

import json
from urllib.parse import quote

from scripts.example_data import voc as voc_text


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def pascal(root, images):
    for path, (width, height, boxes) in images.items():
        lines = [
            "# PASCAL Annotation Version 1.00",
            f"Image size (X x Y x C) : {width} x {height} x 3",
        ]
        lines += ["# Top left pixel co-ordinates : (1, 1)"] + [
            f'Bounding box for object {n} "PASfaceFront" (Xmin, Ymin) - (Xmax, Ymax) : '
            f"({x1 + 1}, {y1 + 1}) - ({x2}, {y2})"
            for n, (x1, y1, x2, y2) in enumerate(boxes, 1)
        ]
        put(root / "Annotation" / f"{path.stem}.txt", "\n".join(lines) + "\n")


def voc(root, images):
    for path, (*size, boxes) in images.items():
        put(
            root / "Annotations" / f"{path.stem}.xml",
            voc_text([("face", *box) for box in boxes], size),
        )


def coco(root, images):
    document = {"images": [], "annotations": [], "categories": [{"id": 7, "name": "face"}]}
    for n, (path, (width, height, boxes)) in enumerate(images.items()):
        document["images"].append(
            {"id": n, "file_name": path.name, "width": width, "height": height}
        )
        for x1, y1, x2, y2 in boxes:
            document["annotations"].append(
                {"image_id": n, "category_id": 7, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            )
    put(root / "annotations" / "all.json", json.dumps(document, indent=1))


def yolo(root, images):
    put(root / "data.yaml", "names:\n  0: other\n  1: face\n")
    for path, (w, h, boxes) in images.items():
        rows = [
            f"1 {(a + c) / 2 / w} {(b + d) / 2 / h} {(c - a) / w} {(d - b) / h}\n"
            for a, b, c, d in boxes
        ]
        put(root / "labels" / f"{path.stem}.txt", "".join(rows))


def imglab(root, images):
    lines = ["<dataset>", "<images>"]
    for path, (_, _, boxes) in images.items():
        lines.append(f"<image file='images/{path.name}'>")
        for x1, y1, x2, y2 in boxes:
            place = f"top='{y1}' left='{x1}' width='{x2 - x1}' height='{y2 - y1}'"
            lines.append(f"<box {place}><label>face</label></box>")
        lines.append("</image>")
    put(root / "all.xml", "\n".join([*lines, "</images>", "</dataset>"]))


def fddb(root, images):
    lines = []
    for path, (_, _, boxes) in images.items():
        rows = [
            f"{(d - b) / 2} {(c - a) / 2} 1.5707963268 {(a + c) / 2} {(b + d) / 2}  1"
            for a, b, c, d in boxes
        ]
        lines += [path.stem, str(len(boxes)), *rows]
    put(root / "FDDB-folds" / "ellipses.txt", "\n".join(lines) + "\n")


def wider(root, images):
    lines = []
    for path, (_, _, boxes) in images.items():
        rows = [f"{a:g} {b:g} {c - a:g} {d - b:g} 0 0 0 0 0 0 " for a, b, c, d in boxes]
        lines += [path.name, str(len(boxes)), *(rows or ["0 " * 10])]
    put(root / "wider_face_split" / "bbx_gt.txt", "\n".join(lines) + "\n")


def csv(root, images):
    lines = ["filename,width,height,class,xmin,ymin,xmax,ymax"]
    for path, (width, height, boxes) in images.items():
        cells = [f"face,{a},{b},{c},{d}" for a, b, c, d in boxes] or [",,,,"]
        lines += [f"{path.name},{width},{height},{row}" for row in cells]
    put(root / "boxes.csv", "\n".join(lines) + "\n")


def labelme(root, images):
    for path, (width, height, boxes) in images.items():
        shapes = [
            {"label": "face", "shape_type": "rectangle", "points": [[c, d], [a, b]]}
            for a, b, c, d in boxes
        ]
        size = {"imageWidth": width, "imageHeight": height}
        document = {"shapes": shapes, "imagePath": f"..\\images\\{path.name}", **size}
        put(root / "json" / f"{path.stem}.json", json.dumps(document, indent=1))


def cvat(root, images):
    lines = ["<annotations>", "<version>1.1</version>"]
    for path, (width, height, boxes) in images.items():
        lines.append(f'<image name="{path.name}" width="{width}" height="{height}">')
        lines += [
            f'<box label="face" xtl="{a}" ytl="{b}" xbr="{c}" ybr="{d}"/>' for a, b, c, d in boxes
        ]
        lines.append("</image>")
    put(root / "annotations.xml", "\n".join([*lines, "</annotations>"]))


def label_studio(root, images):
    tasks = []
    for path, (w, h, boxes) in images.items():
        values = [
            {
                "x": 100 * a / w,
                "y": 100 * b / h,
                "width": 100 * (c - a) / w,
                "height": 100 * (d - b) / h,
            }
            for a, b, c, d in boxes
        ]
        size = {"original_width": w, "original_height": h}
        result = [{"value": value | {"rectanglelabels": ["face"]}, **size} for value in values]
        image = f"/data/upload/3/0af3c2d1-{quote(path.name)}"
        tasks.append({"annotations": [{"result": result}], "data": {"image": image}})
    put(root / "project-3.json", json.dumps(tasks, indent=1))


def createml(root, images):
    def about_centre(a, b, c, d):
        return {"x": (a + c) / 2, "y": (b + d) / 2, "width": c - a, "height": d - b}

    listed = [
        {
            "imagefilename": path.name,
            "annotation": [{"label": "face", "coordinates": about_centre(*box)} for box in boxes],
        }
        for path, (_, _, boxes) in images.items()
    ]
    put(root / "boxes.json", json.dumps(listed, indent=1))


def kitti(root, images):
    for path, (_, _, boxes) in images.items():
        rows = [f"face 0.00 0 -10 {a} {b} {c} {d} -1 -1 -1 0 0 0 -10\n" for a, b, c, d in boxes]
        put(root / "label_2" / f"{path.stem}.txt", "".join(rows))


def open_images(root, images):
    lines = ["ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf"]
    for path, (w, h, boxes) in images.items():
        rows = [f"/m/0dzct,1,{a / w},{c / w},{b / h},{d / h},0" for a, b, c, d in boxes]
        lines += [f"{path.stem},xclick,{row}" for row in rows or [",,,,,,"]]
    put(root / "annotations-bbox.csv", "\n".join([*lines, "absent,xclick,/m/0dzct,1,0,1,0,1,0\n"]))
    put(root / "class-descriptions-boxable.csv", '/m/0dzct; "face"\n')


def via(root, images):
    def region(x1, y1, x2, y2):
        shape = {"name": "rect", "x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1}
        return {"shape_attributes": shape, "region_attributes": {"kind": "face"}}

    listed = {
        path.name: {"filename": path.name, "regions": [region(*box) for box in boxes]}
        for path, (_, _, boxes) in images.items()
    }
    put(root / "via.json", json.dumps(listed, indent=1))
    _negatives(root, images)


def edge_impulse(root, images):
    listed = {
        path.name: [
            {"label": "face", "x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1}
            for x1, y1, x2, y2 in boxes
        ]
        for path, (_, _, boxes) in images.items()
    }
    put(root / "bounding_boxes.labels", json.dumps({"version": 1, "boundingBoxes": listed}))


def automl(root, images):
    lines = []
    for path, (w, h, boxes) in images.items():
        rows = [f",face,{a / w},{b / h},,,{c / w},{d / h},," for a, b, c, d in boxes]
        lines += [f"UNASSIGNED,gs://bucket/images/{path.name}{row}\n" for row in rows or [",,,,"]]
    put(root / "automl.csv", "".join(lines))


def _negatives(root, images):
    """Write an empty YOLO file per negative, for a format that cannot list negatives."""
    for path in (path for path, (_, _, boxes) in images.items() if not boxes):
        put(root / "labels" / f"{path.stem}.txt", "")


WRITERS = [pascal, voc, coco, yolo, imglab, fddb, wider, csv]
WRITERS += [labelme, cvat, label_studio, createml, kitti, open_images, via, edge_impulse, automl]

ROW = "0 0.5 0.5 0.2 0.6\n"
BOX = [80, 20, 120, 80]
"""The box that `ROW` gives in a 200x100 image."""


def coco_of(name="a.jpg", *boxes, size=(200, 100)):
    """Return a COCO document of one image, with `BOX` unless annotations are given."""
    return {
        "images": [{"id": 1, "file_name": name, "width": size[0], "height": size[1]}],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "ball"}],
        "annotations": [
            {"image_id": 1, "category_id": 1, "bbox": [80, 20, 40, 60]} | box
            for box in boxes or [{}]
        ],
    }
