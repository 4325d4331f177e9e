"""Chains the steps that a source's frames go through."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, cast

from detector.core.parallel import Workers
from detector.media.frames import Outage
from detector.models.store import load
from detector.pipeline import steps
from detector.pipeline.detect import EVERYWHERE, FrameTask, Query, Search, detect
from detector.pipeline.frames import FrameResult, Results
from detector.pipeline.hide import Follower, follow, hide
from detector.pipeline.motion import Motion
from detector.pipeline.options import BLUR_MODELS, BLUR_THRESHOLD, RunOptions
from detector.pipeline.review import SourceReview
from detector.pipeline.sources import FrameSource

if TYPE_CHECKING:
    from detector.pipeline.count import CountStep
    from detector.tracking.tracker import Tracker

MOST_HELD = 32  # frames. A file whose steps answer later than that is decoded a second time
MOST_NAMED = 8  # classes, in a message


@dataclass(frozen=True)
class Chain:
    """It hands each step its own settings. It writes nothing, so it can run on any machine."""

    options: RunOptions
    search: Search | None
    hider: Search | None = None
    count: "CountStep | None" = None

    @staticmethod
    def of(options: RunOptions, count: "CountStep | None", scans: bool) -> "Chain":
        """Load the models. A count hides what another search finds, so that it counts the same."""
        hider = None
        if count and options.blur:
            hider = Search(tuple(map(load, BLUR_MODELS)), BLUR_THRESHOLD, thorough=True)
        search = _search_for(replace(options, blur=False) if hider else options) if scans else None
        return Chain(options, search, hider, count)

    def what_is_hidden(self) -> str:
        """Say it in a sentence, for a run with `--blur`."""
        if self.hider or not self.search:
            return "Hiding faces, whole people, and what is counted."
        if self.options.proposals:
            return f"Hiding the boxes in {self.options.proposals}."
        if self.search.heads:
            return "Hiding faces and heads. To hide whole people, give -m face -m person."
        labels = self.search.labels
        more = f", and {len(labels) - MOST_NAMED} more classes" * (len(labels) > MOST_NAMED)
        return f"Hiding only: {', '.join(labels[:MOST_NAMED])}{more}."

    def process(
        self, source: FrameSource, workers: Workers | None, query: Query = EVERYWHERE
    ) -> Generator[FrameResult | Outage]:
        """Take an open source's frames through the steps."""
        options, search = self.options, None if source.recorded else self.search
        tracker, follower, motion = self._filters(source, search)
        task = FrameTask(search, self.hider, for_tracker=bool(tracker))
        twice = source.rereadable and bool(tracker or (follower and follower.delay > MOST_HELD))
        frames = source.read(with_skipped=options.draws and not twice)
        for down, stretch in groupby(frames, lambda each: isinstance(each, Outage)):
            if down:
                yield from stretch
                continue
            results = detect(cast(Results, stretch), task, workers, query, motion, source.live)
            if self.count and search and source.timed:
                results = self.count.watch(results, source, search)
            if twice:
                results = steps.without_frames(results)
            if tracker:
                results = steps.track(results, tracker, source.live)
            if follower:
                results = follow(results, follower, drop_blips=not (tracker or self.hider))
            if twice and (options.draws or options.crops):
                results = source.decoded_again(results)
            if options.crops:
                results = steps.crop(results)
            if options.draws:
                results = steps.start_canvas(results)
            if options.blur:
                results = hide(results, options.blur_style, source.review, source.edits)
            if self.count:
                results = self.count(results, source, search.labels if search else options.label)
            if options.draws and (self.count or not options.blur):
                results = steps.annotate(results, source)
            if options.out and not source.clip:
                results = steps.encode_photo(results, source.origin.name)
            for result in results:
                source.summary.tracks = tracker.count if tracker else 0
                yield result

    def _filters(
        self, source: FrameSource, search: Search | None
    ) -> "tuple[Tracker | None, Follower | None, Motion | None]":
        """Make what carries state from one frame of a source to the next."""
        options, tracker, follower, motion = self.options, None, None, None
        if options.blur and options.out:
            name = source.origin.name.as_posix()
            source.review = SourceReview(name, source.timed, not source.clip, options.review)
        if search and source.timed and options.track:
            from detector.tracking.tracker import Tracker

            tracker = Tracker() if source.live else Tracker.looking_ahead()
        if source.clip and source.timed and options.blur:
            follower = Follower(float(source.clip.rate), source.live)
        if search and source.timed and options.motion:
            motion = Motion(options.min_size or min(model.min_size for model in search.models))
        return tracker, follower, motion


def _search_for(options: RunOptions) -> Search:
    models, classifier = tuple(map(load, options.chosen_models)), None
    for model in models:
        model.limits(options.min_size, options.max_size)
    if options.classify:
        from detector import classify

        classifier = classify.load(options.classify)
    sizes = options.min_size, options.max_size
    search = Search(models, options.least_score, *sizes, classifier, thorough=options.blur)
    return replace(search, heads=True) if options.hides_heads else search.keeping(options.label)
