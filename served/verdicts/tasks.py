"""Which earlier run had the same task, where in a prompt the task is, and what has stayed beside it."""

import itertools

from msgspec.structs import replace

from served.prompt.diff import Items, lacking, size
from served.prompt.places import NAMELESS, Divided, Places, divide, is_said, learned, presumed
from served.prompt.sentences import Sentence
from served.verdicts.findings import Seen
from served.verdicts.references import Past, Standing

STAYING_TASKS = 8


def sentences_of(items: Items) -> list[Sentence]:
    return [each for item in items.values() for each in item.sentences]


class Tasks:
    """One request, and the tasks before it under the same reference."""

    def __init__(self, seen: Seen, state: Standing, past: Past) -> None:
        self._seen, self._past, self.reference = seen, past, past.seen(state.reference)
        self.learns = seen.identity.learns or self.reference.identity.learns
        if not state.recent:  # the reference is new
            samples = state.samples if state.samples is not None or not self.learns else ()
            state = replace(state, samples=samples, recent=((state.reference, state.reference),))
        self.state = state
        if len(state.samples or ()) > 1:
            self.learn()

    def learn(self, *more: int) -> None:
        samples = [self._past.seen(each).prompt for each in (*(self.state.samples or ()), *more)]
        places = self.state.places | learned(self.reference.prompt, samples)
        is_found = not self.learns or any(places.values())  # or the three were too alike, and it goes on with the last
        self.state = replace(self.state, places=places, samples=None if is_found else more, waiting=())

    def places_for(self, seen: Seen, *, generously: bool = True) -> Places:
        if self.state.samples is None:
            return self.state.places
        reference = self.reference.prompt
        # A sample differs in names only where that was accepted.
        names = (reference.keys() ^ self._past.seen(each).prompt.keys() for each in self.state.samples)
        kinds: Places = {kind: [] for kind, _ in itertools.chain(*names) if kind not in (*NAMELESS, "environment")}
        return self.state.places | kinds | presumed(reference, seen.prompt, generously=generously)

    def divided(self, seen: Seen, places: Places) -> Divided:
        return divide(self.reference.prompt, seen.prompt, places, learns=self.learns)[0]

    def _task_text(self, seen: Seen, places: Places) -> list[Sentence]:
        own = [item for item in self.divided(seen, places).own.values() if item.kind in NAMELESS]
        said, anywhere = (
            [
                each
                for item in own
                if is_said(item) or not only_said
                for each in item.sentences
                if each.is_phrase and not each.is_listed
            ]
            for only_said in (True, False)
        )
        return said or anywhere

    def same_task(self) -> Standing | None:
        """By the `task` tag, or else an earlier run whose task is all in this one. A clean run comes first."""
        seen, reference, text = self._seen, self.reference, sentences_of(self._seen.prompt)
        tag, places = seen.arrival.tags.get("task"), self.places_for(seen)
        first = Standing(request=reference.id, reference=reference.id, task=reference.id)
        for other in (first, *self._past.of_task(reference.id, tag, (each.hash for each in text))):
            earlier = self._past.seen(other.request)
            if tag and earlier.arrival.tags.get("task"):
                is_same = tag == earlier.arrival.tags["task"]
            else:
                task = self._task_text(earlier, places if other is first else self.places_for(earlier))
                if not task and not self._task_text(seen, places):  # it may be anywhere
                    task = [
                        s
                        for i in earlier.prompt.values()
                        if i.kind in NAMELESS
                        for s in i.sentences
                        if s.is_phrase and not s.is_listed
                    ]
                is_same = (
                    bool(task or not self._task_text(seen, places))
                    and not lacking(task, text)
                    and not self._is_variant(earlier)
                )
            if is_same and other.request != seen.id:
                return other
        return None

    def _is_variant(self, earlier: Seen) -> bool:
        """Where the task's place is known, one that differs only in a number or a path is another task."""
        old, new = (each.prompt.get(("task", "task")) for each in (earlier, self._seen))
        return bool(
            not self.learns and old and new and old.digest != new.digest and not lacking(new.sentences, old.sentences)
        )

    def mark(self) -> int | None:
        """The sentence by which later runs of its task find this one."""
        usual = {s.hash for _, each in self.state.recent for s in sentences_of(self._past.seen(each).prompt)}
        task = self._task_text(self._seen, self.places_for(self._seen))
        return max(task, key=lambda each: (each.hash not in usual, each.tokens)).hash if task else None

    def staying(self, own: Items) -> Items:
        """What it has beside its task that the reference lacks, and the latest tasks all had."""
        if len(self.state.recent) < STAYING_TASKS:
            return {}
        found = {each.hash for each in sentences_of(own) if not each.is_listed}
        found -= {each.hash for each in sentences_of(self.reference.prompt)}
        for _, request in self.state.recent:
            found = found and found & {each.hash for each in sentences_of(self._past.seen(request).prompt)}
        return {
            key: item.only(max(stretches, key=size))
            for key, item in own.items()
            if item.origin != "project"
            and (
                stretches := [
                    list(run) for stays, run in itertools.groupby(item.sentences, lambda s: s.hash in found) if stays
                ]
            )
        }
