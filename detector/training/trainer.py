"""The steps of training, on one pool of examples for each view."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, product

import numpy as np

from detector.core.arrays import Array
from detector.core.errors import DetectError
from detector.core.parallel import Workers
from detector.core.progress import progress
from detector.core.sample import Sample
from detector.features.hog import Hog
from detector.features.pyramid import Pyramid
from detector.model.detector import Detector
from detector.model.template import Frame, Template
from detector.training import fitting, regression
from detector.training.config import Config
from detector.training.geometry import Geometry
from detector.training.mining import Miner, Quarry
from detector.training.pool import ExamplePool
from detector.training.positives import Cut, Cutter
from detector.training.views import Member, View, cluster, view_count

RANDOM_FROM = 400  # images that the first, random negatives come from
FEWEST_NEGATIVES = 20
PER_IMAGE = 20, 150  # the range of the windows that one image may add in a round
POSITIVES_WANTED = {"svm": 7000, "boost": 20000}
MOST_COPIES = 12
MOST_OBJECTS = 20000  # of one label

Examples = list[list[tuple[int, Array, Array]]]
"""For each view and object: its image's number, features and regression targets."""


@dataclass
class Trainer:
    samples: list[Sample]
    geometry: Geometry
    config: Config
    seed: int
    workers: Workers
    """For work on pools, which stay in this process."""
    scanners: Workers
    """For work on images, which may be a cluster's."""

    def __post_init__(self) -> None:
        self.pyramid = self.geometry.pyramid
        if sum(not len(sample.boxes) for sample in self.samples) < len(self.samples) / 10:
            # With few images of background alone, even doubtful background has to serve.
            self.samples = [replace(sample, exhaustive=True) for sample in self.samples]
        views = [view for label in self.geometry.heights for view in self._views_of(label)]
        if not views:
            raise DetectError("There are no positives: every box was left out.")
        self.views: list[View] = []
        self.copies: list[int] = []
        self.pools: list[ExamplePool] = []
        for view in views:
            self._add_pool(view, self.config.memory_mb * 2**20 // len(views))

    def cut_positives(self, aligners: list[Template] | None = None) -> None:
        """Fill the pools' positives: as labelled, or each at its aligner's best window."""
        cuts = [
            Cut(view.frame, copies, view.roll, aligners[n] if aligners else None)
            for n, (view, copies) in enumerate(zip(self.views, self.copies, strict=True))
        ]
        filled = [0] * len(cuts)
        for n, member, windows in self._cut(
            self.pyramid, cuts, [v.members for v in self.views], self.config
        ):
            if self._both_sides(self.views[n]):
                order = self.pyramid.extractor.mirror(*cuts[n].frame.window)
                windows = np.concatenate([windows, windows[:, order]])
            rows = slice(filled[n], filled[n] + len(windows))
            self.pools[n].X[rows], self.pools[n].image[rows], filled[n] = (
                windows,
                member.image,
                rows.stop,
            )

    def mine(self, templates: list[Template] | None, number: int) -> int:
        """Offer the pools the templates' mistakes, or random windows; returns how many."""
        jobs = [
            (n, sample)
            for n, sample in enumerate(self.samples)
            if not len(sample.boxes)
            or (not sample.crop and (sample.exhaustive or (templates and self.config.parts)))
        ]
        if not templates:
            order = np.random.default_rng(self.seed).permutation(len(jobs))
            scenes = [jobs[i] for i in order if not jobs[i][1].crop][:RANDOM_FROM]
            jobs = scenes + [job for job in jobs if job[1].crop]
        scene_count = max(sum(not sample.crop for _, sample in jobs), 1)
        quarries = []
        for n, (view, pool) in enumerate(zip(self.views, self.pools, strict=True)):
            count = int(
                np.clip((2 if templates else 1) * pool.intake // scene_count + 1, *PER_IMAGE)
            )
            quarry = Quarry(view.label, view.frame, count)
            if templates:
                typical = max(float(np.median(pool.score[: pool.positives])), 0.0)
                quarry = replace(quarry, template=templates[n], doubt=self.config.doubt * typical)
            quarries.append(quarry)
            pool.open_round()
        miner = Miner(
            self.pyramid,
            self.geometry.first_step,
            self.config,
            quarries,
            (self.seed, number),
        )
        seen = 0
        results = progress(self.scanners.map(miner, jobs), "Mining", len(jobs))
        for (image, _), finds in zip(jobs, results, strict=True):
            for pool, find in zip(self.pools, finds, strict=True):
                if find:
                    pool.offer(*find, image)
                    seen += len(find[0])
        if min(pool.negatives for pool in self.pools) < FEWEST_NEGATIVES:
            raise DetectError(
                f"Too few negatives: the images have under {FEWEST_NEGATIVES} windows of "
                "background. Add photos without the object, in a folder named neg/."
            )
        return seen

    def fit(self, number: int, previous: list[Template] | None = None) -> list[Template]:
        """The templates of round `number`. Rounds past `config.rounds` refit only the kernel."""

        def fit_view(n: int) -> Template:
            view, pool = self.views[n], self.pools[n]
            if previous and number > self.config.rounds:
                template = previous[n]
            else:
                template = fitting.fit_first(
                    view,
                    pool,
                    pool.used,
                    self.config,
                    number,
                    self.seed,
                    pool.alpha,
                    self.workers.closing,
                )
                fitting.rescore_pool(pool, template)
            if number >= self.config.rounds and self.config.kernel != "none":
                template = fitting.with_kernel(template, view, pool, pool.used, self.config)
                fitting.rescore_pool(pool, template)
            return template

        return list(self.workers.map(fit_view, range(len(self.views))))

    def fit_without(self, folds: list[Array], config: Config) -> list[list[Template]]:
        """For each mask over the images, final templates fitted to none of their examples."""

        def fit_view(job: tuple[Array, int]) -> Template:
            held_out, n = job
            view, pool = self.views[n], self.pools[n]
            rows = pool.used & ~held_out[pool.image]
            for side in (pool.positive, ~pool.positive):
                if not (rows & side).any():  # all of them come from one image
                    rows |= pool.used & side
            first = fitting.fit_first(
                view,
                pool,
                rows,
                config,
                config.rounds,
                self.seed,
                pool.alpha.copy(),
                self.workers.closing,
            )
            return fitting.with_kernel(first, view, pool, rows, config)

        fitted = self.workers.map(fit_view, product(folds, range(len(self.views))))
        return [list(islice(fitted, len(self.views))) for _ in folds]

    def regression_examples(self, templates: list[Template]) -> Examples:
        examples: Examples = [[] for _ in templates]
        if not self.config.regress:
            return examples
        jobs = [(n, s) for n, s in enumerate(self.samples) if not s.crop and not s.ignore.all()]
        jobs = [jobs[i] for i in np.random.default_rng(self.seed).permutation(len(jobs))]
        sides = 1 + self.config.mirror
        objects = np.cumsum([sides * (~sample.ignore).sum() for _, sample in jobs])
        room = regression.MOST_EXAMPLES // max(1, len(templates) // 2)
        jobs = jobs[: np.searchsorted(objects, room) + 1]
        per_object = int(np.clip(room // objects[len(jobs) - 1], 1, 8)) if jobs else 0
        first_only = [replace(template, later=()) for template in templates]
        collector = regression.Collector(
            self.pyramid, self.geometry.first_step, first_only, per_object, self.config.mirror
        )
        results = progress(self.scanners.map(collector, jobs), "Fitting boxes", len(jobs))
        for (image, _), found in zip(jobs, results, strict=True):
            for ours, objects_found in zip(examples, found, strict=True):
                ours += [(image, *example) for example in objects_found]
        return examples

    def with_regressors(
        self, templates: list[Template], examples: Examples, held_out: Array | None = None
    ) -> list[Template]:
        def fit_view(n: int) -> Template:
            ours = [
                (X, y) for image, X, y in examples[n] if held_out is None or not held_out[image]
            ]
            picks = regression.choose_picks(templates[n].frame, self.pyramid.extractor.channels)
            return replace(
                templates[n], regressor=regression.fit_regressor(ours, picks, self.config.ridge)
            )

        return list(self.workers.map(fit_view, range(len(templates))))

    def assemble(self, templates: list[Template]) -> tuple[Detector, list[list[int]]]:
        """A detector with the mirrored twins added, and the numbers of each view's templates."""
        every: list[Template] = []
        groups = []
        for view, template in zip(self.views, templates, strict=True):
            twins = (
                [template, template.mirrored(self.pyramid.extractor)] if view.paired else [template]
            )
            groups.append(list(range(len(every), len(every) + len(twins))))
            every += twins
        min_size = self.geometry.first_step * min(template.frame.height for template in every)
        return Detector(
            self.pyramid, tuple(every), min_size, self.config.overlap, self.config.vote
        ), groups

    def _views_of(self, label: str) -> list[View]:
        members = [
            Member(n, sample.path, box)
            for n, sample in enumerate(self.samples)
            for box in sample.boxes[(sample.labels == label) & ~sample.ignore]
        ]
        rng = np.random.default_rng(self.seed)
        members = _some(members, MOST_OBJECTS, rng)
        count = view_count(len(members), self.config.views)
        if count == 1:
            return [View(label, self.geometry.frame(label), members)] if members else []
        aspects = np.array([(m.box[2] - m.box[0]) / (m.box[3] - m.box[1]) for m in members])
        clusters, flips = cluster(*self._looks(label, members), aspects, count, rng)
        views = [
            View(
                label,
                self.geometry.frame(label, float(np.median(aspects[clusters == k]))),
                [
                    replace(members[i], flipped=bool(flips[i]))
                    for i in np.flatnonzero(clusters == k)
                ],
                self.config.mirror,
            )
            for k in np.unique(clusters)
        ]
        if self.config.roll:
            upright = _some(members, 2 * len(members) // count, rng)
            either_way = [
                replace(m, flipped=self.config.mirror and rng.random() < 0.5) for m in upright
            ]
            rolls = (
                [self.config.roll] if self.config.mirror else [self.config.roll, -self.config.roll]
            )
            views += [
                View(label, self.geometry.frame(label), either_way, self.config.mirror, roll)
                for roll in rolls
            ]
        return views

    def _looks(self, label: str, members: list[Member]) -> tuple[Array, Array]:
        """A coarse HOG of each member, and of its mirror image if mirroring is on."""
        aspect, hog = self.geometry.aspects[label], Hog(8)
        width, height = 6 * aspect**0.5, 6 / aspect**0.5
        frame = Frame(round(height) + 1, round(width) + 1, max(width, 1), max(height, 1))
        cut = self._cut(Pyramid(hog), [Cut(frame, 1)], [members], Config())
        looks = np.concatenate([windows for _, _, windows in cut])
        return looks, looks[:, hog.mirror(*frame.window)] if self.config.mirror else looks

    def _cut(
        self, pyramid: Pyramid, cuts: list[Cut], members: list[list[Member]], config: Config
    ) -> Iterator[tuple[int, Member, Array]]:
        """Each cut's members with their windows, in the order of their images."""
        by_image = defaultdict(list)
        for n, ours in enumerate(members):
            for member in ours:
                by_image[member.image].append((n, member))
        jobs = [by_image[image] for image in sorted(by_image)]
        cutter = Cutter(pyramid, self.geometry.first_step, config, cuts, self.seed)
        results = progress(self.scanners.map(cutter, jobs), "Cutting positives", len(jobs))
        for job, windows in zip(jobs, results, strict=True):
            for (n, member), copies in zip(job, windows, strict=True):
                yield n, member, copies

    def _both_sides(self, view: View) -> bool:
        return self.config.mirror and not view.paired

    def _add_pool(self, view: View, budget: int) -> None:
        extractor, sides = self.pyramid.extractor, 1 + self._both_sides(view)
        features = view.frame.rows * view.frame.cols * extractor.channels
        room = max(budget // (features * np.dtype(extractor.dtype).itemsize), 200)
        members = _some(view.members, room // 2 // sides, np.random.default_rng(self.seed))
        wanted = round(POSITIVES_WANTED[self.config.learner] * sides / 2 / (sides * len(members)))
        copies = self.config.copies or min(wanted, MOST_COPIES)
        copies = max(1, min(copies, room // 2 // (sides * len(members))))
        positives = sides * copies * len(members)
        supply = len(self.samples) * PER_IMAGE[1] * (self.config.rounds + 1)
        negatives = min(self.config.negatives, room - positives, supply)
        self.views.append(replace(view, members=members))
        self.copies.append(copies)
        self.pools.append(ExamplePool(positives, negatives, features, extractor.dtype))


def _some(members: list[Member], most: int, rng: np.random.Generator) -> list[Member]:
    """At most `most` of them, still in order."""
    return [members[i] for i in np.sort(rng.permutation(len(members))[:most])]
