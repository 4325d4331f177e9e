"""The parts of the network trainer. Only the tests that take `torch` need PyTorch."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import detector
from detector.core import boxes as geometry
from detector.learn.calibration import sigmoid
from detector.metrics.protocols import score_labels
from detector.training.augment import Augmentation
from detector.training.config import load_config
from detector.training.network import assignment, starts
from detector.training.network.activations import fold_batch_norm, rounded, watch
from detector.training.network.assignment import assign
from detector.training.network.backprop import Backprop, Frozen
from detector.training.network.descent import orthogonal
from detector.training.network.finishing import calibrated, sharing_classes
from detector.training.network.layouts import EverySize, NaturalSizes, Subjects
from detector.training.network.losses import giou_slopes
from detector.training.network.mosaics import Batch, Mosaics
from detector.training.network.photos import IGNORED, Photo, Photos
from detector.training.network.plan import choose_plan, choose_scratch_plan
from tests.helpers import found, random_boxes, sample, seeds, slow_anchors, slow_boxes

SCRATCH = load_config({"method": "network", "batch": 8, "channels": 16, "fine_layers": 1})
PLAN = choose_scratch_plan([sample([[0, 0, 40, 40]])], SCRATCH)
ANCHORS = slow_anchors(192, 192, 32)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module")
def pixels(astronaut):
    return np.stack([astronaut[:96, 200:264], astronaut[200:296, 100:164]])


@pytest.fixture
def start(toy_mobilenet, pixels, rng):
    return starts.on_backbone(toy_mobilenet, replace(PLAN, labels=("a", "b")), pixels, rng)


@pytest.fixture
def network(start):
    return start.network


def outputs_of(network, maps):
    """For the second picture."""
    pairs = zip(maps, network.levels, strict=True)
    return np.vstack([x[1].reshape(-1, x.shape[3]) @ y.head + y.head_bias for x, y in pairs])


def one_mosaic(boxes, classes):
    return Batch(None, np.zeros(len(boxes), int), geometry.as_boxes(boxes), np.array(classes))


@settings(max_examples=12)
@given(seeds, st.booleans())
def test_a_mosaics_boxes_are_where_its_objects_are(seed, natural):
    rng, each = np.random.default_rng(seed), []
    for box in random_boxes(rng, 5, 300, (60, 200)).round():
        pixels, (x1, y1, x2, y2) = np.zeros((500, 500, 3), np.uint8), box.astype(int)
        pixels[y1:y2, x1:x2] = 255
        each.append(Photo([pixels], box[None], np.array([0])))
    photos, plan = Photos(each), replace(PLAN, min_size=40, scarcity=1)
    layout = (
        NaturalSizes(photos, plan, 0, np.ones(5)) if natural else EverySize(photos, plan, 0, None)
    )
    layout.covered = 0
    batch = Mosaics(photos, layout, Augmentation(tilt=10, stretch=0.3), plan).batch(rng)
    white, boxed = batch.pixels[..., 0] > 200, np.zeros(batch.pixels.shape[:3], bool)
    for mosaic, (x1, y1, x2, y2) in zip(
        batch.mosaics, batch.boxes.round().astype(int), strict=True
    ):
        boxed[mosaic, y1:y2, x1:x2] = True
    assert (white & boxed).sum() > 0.8 * (white | boxed).sum()


def test_a_ready_cut_example_is_pasted_on_a_background(rng):
    white, black = np.full((30, 30, 3), 255, np.uint8), np.zeros((900, 900, 3), np.uint8)
    cut = Photo([white], geometry.as_boxes([0, 0, 30, 30]), np.array([0]), crop=True)
    photos = Photos([cut, Photo([black], np.zeros((0, 4)), np.zeros(0, int))])
    plan = replace(PLAN, min_size=26)
    batch = Mosaics(photos, NaturalSizes(photos, plan, 0, np.ones(2)), Augmentation(), plan).batch(
        rng
    )
    assert np.isin(batch.pixels, (0, 255)).mean() > 0.98 and len(batch.boxes)


def test_subjects_are_drawn_by_weight_and_are_not_enlarged_much(rng):
    boxes = geometry.as_boxes([[0, 0, side, side] for side in (10, 100, 90)])
    subjects = Subjects(np.arange(3), boxes, np.array([4.0, 1.0, 3.0]))
    for size, shares in (10, [0.5, 0.125, 0.375]), (80, [0, 0.25, 0.75]):
        photos, _ = subjects.draw(np.full(4000, size), rng)
        assert np.bincount(photos) / 4000 == pytest.approx(shares, abs=0.03)


@given(seeds)
def test_an_object_takes_the_cells_near_its_centre_that_suit_it_best(seed):
    rng = np.random.default_rng(seed)
    outputs = rng.normal(0, (0.2,) * 4 + (2, 2), (1, len(ANCHORS), 6)).astype("f")
    box = random_boxes(rng, 1, 60, (20, 130))
    targets = assign(outputs, one_mosaic(box, [1]), PLAN)

    points, strides = ANCHORS[:, :2], ANCHORS[:, 2:] / 4
    octave = np.log2(geometry.sizes(box).max() / 32).clip(0, 2)
    able = np.abs(np.log2(strides[:, 0] / 8) - octave) <= assignment.OCTAVES
    able &= (np.abs(points - geometry.centres(box)) <= assignment.NEAR * strides).all(axis=1)
    able &= ((box[:, :2] - strides / 2 < points) & (points <= box[:, 2:] + strides / 2)).all(axis=1)
    iou = geometry.iou(slow_boxes(ANCHORS, outputs[0]), box)[:, 0]
    merits = (1 + np.exp(-outputs[0, :, 5])) ** -0.5 * iou**assignment.IOU_POWER
    best = np.sort(np.argsort(-merits * able)[: min(assignment.CELLS_PER_OBJECT, able.sum())])

    assert np.flatnonzero(targets.owners[0] == 0).tolist() == best.tolist()
    assert targets.scores[0, best, 1] == pytest.approx((iou[best] / assignment.GOOD_IOU).clip(0, 1))
    assert assignment.anchors_of(best, PLAN).tolist() == ANCHORS[best].tolist()
    assert np.count_nonzero(targets.scores) == len(best) and targets.weights.all()


@pytest.mark.parametrize(("box", "label"), [([60, 60, 100, 110], IGNORED), ([60, 60, 70, 72], 0)])
def test_an_ignored_or_tiny_object_is_neither_an_object_nor_background(box, label):
    targets = assign(np.zeros((1, len(ANCHORS), 5), "f"), one_mosaic([box], [label]), PLAN)
    left_out = ANCHORS[targets.weights[0] == 0, :2]
    assert not targets.scores.any() and [64, 64] in left_out.tolist()
    assert ((left_out >= 44) & (left_out <= 126)).all()


def test_two_objects_in_one_box_both_get_their_scores():
    outputs, box = np.zeros((1, len(ANCHORS), 6), "f"), [40, 40, 90, 100]
    scores = assign(outputs, one_mosaic([box, box], [0, 1]), PLAN).scores[0]
    assert scores.any() and np.array_equal(scores[:, 0], scores[:, 1])


@given(seeds)
def test_the_slopes_of_the_box_loss_are_its_differences(seed):
    def loss(offsets):
        box = geometry.around(offsets[:, :2], np.exp(offsets[:, 2:]))
        shared = geometry.intersections(box, truth)[0]
        union = geometry.areas(box) + geometry.areas(truth) - shared
        hull = np.prod(np.maximum(box, truth)[:, 2:] - np.minimum(box, truth)[:, :2])
        return (2 - shared / union - union / hull).item()

    rng = np.random.default_rng(seed)
    offsets = rng.normal(0, 0.6, (1, 4))
    truth = geometry.around(rng.normal(0, 0.5, (1, 2)), rng.uniform(0.3, 2, (1, 2)))
    wanted = [(loss(offsets + step) - loss(offsets - step)) / 2e-7 for step in 1e-7 * np.eye(4)]
    assert giou_slopes(offsets, truth)[0] == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("shape", [(24, 60), (60, 24)])
def test_muons_step_has_the_gradients_directions_and_singular_values_near_1(rng, shape):
    matrix = rng.normal(size=shape).astype("f")
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonal(matrix / np.linalg.norm(matrix)) @ right.T
    np.testing.assert_allclose(values, np.diag(np.diag(values)), atol=1e-4)
    assert np.diag(values) == pytest.approx(0.95, abs=0.3)


def test_training_and_detection_compute_the_same_features(network, pixels):
    trained, _ = Backprop(network, Frozen(network)).forward(pixels)
    watched = [x.transpose(0, 2, 3, 1) for x in watch(network, pixels, lambda *_: None)]
    for maps in trained, watched:
        np.testing.assert_allclose(outputs_of(network, maps), network(pixels[1]), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [True, False])
def test_our_gradients_equal_pytorchs(torch, start, network, pixels, frozen):
    from detector.training.network.autograd import Autograd

    def gradients(passes):
        maps, backward = passes.forward(pixels)
        return backward([np.sin(np.arange(x.size, dtype="f")).reshape(x.shape) for x in maps])

    whole, first = (Autograd(start, torch.device("cpu"), only) for only in (False, True))
    whole.dtype = first.dtype = torch.float32
    ours, theirs = (
        gradients(Backprop(network, Frozen(network) if frozen else first)),
        gradients(whole),
    )
    assert len(ours) == len(theirs) - frozen
    for layer, pair in ours.items():
        for own, other in zip(pair, theirs[layer], strict=True):
            assert np.linalg.norm(own - other) < 1e-3 * np.linalg.norm(other)


@pytest.mark.slow
def test_batch_norm_is_folded_in_and_bytes_give_nearly_what_pytorch_does(torch, pixels, rng):
    from detector.training.network.autograd import Autograd

    start = starts.from_scratch(SCRATCH, 2, pixels, rng)
    for layer in start.network.layers:
        layer.bias[:] = rng.normal(0, 0.3, len(layer.bias))
    (passes := Autograd(start, torch.device("cpu"))).dtype = torch.float32
    wanted = outputs_of(start.network, passes.forward(pixels)[0])
    fold_batch_norm(start.network, pixels)
    np.testing.assert_allclose(start.network(pixels[1]), wanted, atol=1e-3)
    errors = np.abs(rounded(start.network, pixels)(pixels[1]) - wanted)
    assert (errors.mean(axis=0) < 0.25 * wanted.std(axis=0)).all()


def test_the_plan_follows_the_boxes_and_the_number_of_photos(tmp_path):
    def plan(side, photos=200, **changes):
        one = replace(sample([[0, 0, side, side]]), path=tmp_path / "a.png")
        return choose_plan([one] * photos, load_config("best", **changes))

    Image.new("RGB", (640, 480)).save(tmp_path / "a.png")
    assert plan(7).upsampling == pytest.approx(2) and plan(7).min_size < 7
    assert plan(400).upsampling < 0.3 and plan(400).min_size < 320
    assert plan(400, min_size=50).min_size == pytest.approx(50)
    assert plan(60, 10).steps < plan(60).steps / 5 and plan(60, 2000).steps == plan(60).steps
    assert plan(60, effort=0.5).steps == pytest.approx(plan(60).steps / 2, abs=1)


def test_classes_share_a_box_only_where_the_labels_often_show_it():
    near, far = [[0, 0, 50, 90], [0, 10, 50, 85]], [[0, 0, 50, 90], [10, 0, 30, 20]]
    worn, slip = sample(near, ["person", "vest"]), sample(near, ["person", "hat"])
    apart = sample(far, ["person", "hat"])
    assert sharing_classes([worn] * 5 + [slip] + [apart] * 90) == (("person", "vest"),)


@pytest.mark.parametrize(("photos", "wanted"), [(1, (0.5, 0.55)), (400, (0.67, 0.7))])
def test_the_cut_off_counts_right_with_many_photos_and_moves_little_with_few(
    pixels, photos, wanted
):
    """Each photo's one object scores 0.8, and its false alarm 0.6."""
    boxes, model = [[0, 0, 9, 9], [20, 20, 29, 29]], detector.load("face")
    samples = [sample(boxes[:1], "face")] * photos
    results = score_labels(samples, [found(boxes, [0.8, 0.6], "face")] * photos, ["face"])
    after = calibrated(model, results, samples)
    odds = (each.network(pixels[0])[:, 4] for each in (after, model))
    assert after.threshold == 0.5 and wanted[0] < sigmoid(np.polyfit(*odds, 1)[1]) < wanted[1]
