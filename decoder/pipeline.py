"""The one way through: blocks → trials → preprocessing → scores → evidence. No socket, thread or clock.

`serve`, `decode`, `evaluate`, `live` and `Decoder.decode` differ only in where the blocks come from and where the
outcomes go. Every stimulus ends in one final `Answer` or one `Drop`, and every question in one final
`DecisionState`.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from cogstream.decoder.learning import Learner
from cogstream.decoder.model import subject_of
from cogstream.decoder.monitor import Monitor
from cogstream.decoder.outputs import EXPERT_FAILED, Answer, Repeated, concepts_message, dropped_message
from cogstream.decoder.preprocessing import health
from cogstream.decoder.preprocessing.adaptation import Noise
from cogstream.decoder.preprocessing.contract import timing_for
from cogstream.decoder.preprocessing.preprocessor import Prepared, Preprocessor
from cogstream.decoder.preprocessing.repair import UNFAMILIAR
from cogstream.decoder.questions import DecisionState, Questions
from cogstream.decoder.runtime.scheduler import Scheduler
from cogstream.decoder.runtime.settings import Settings
from cogstream.decoder.scoring.pooling import Pool, score_evidence, to_pool
from cogstream.decoder.scoring.scorer import Scorer, Scores
from cogstream.decoder.stimuli import named_by
from cogstream.stream.channels import some
from cogstream.stream.messages import Channel, Concepts, Counts, Decision, Dropped, Status, Trace
from cogstream.stream.signal import Block, Header, Recording
from cogstream.stream.terminal import listing
from cogstream.stream.timing.epocher import Drop, Epoch
from cogstream.stream.timing.experiment import Question, Session
from cogstream.stream.timing.retiming import Timing
from cogstream.stream.timing.trials import Cut, EpochShape, Trial, TrialCutter

Outcome = Answer | Drop[Trial] | DecisionState

_ENOUGH_MARKERS = 20  # to say that none of them is what it should be; as many different ones are remembered
_BATCH = 256  # epochs that are scored at once offline; more gain no speed


@dataclass
class _Pending:
    """A preprocessed window that is yet to be answered."""

    trial: Trial
    window: int
    final: bool
    prepared: Prepared
    scored: tuple[Scorer, Scores] | None = None


class SessionState:
    """What earlier trials of a session have left behind."""

    def __init__(self, settings: Settings, scheduler: Scheduler) -> None:
        self.pool = Pool(settings.pool)
        self.monitor = Monitor(scheduler)
        self.cue_monitor = Monitor(scheduler)  # it only warns, since a cue must never steer an answer
        self.n_in_gallery = 0
        self.absent: Counter[str] = Counter()  # some of the markers that name no entry of the gallery
        self.flags: list[str] = []  # the latest trial's
        self.n_expert_failures = 0

    @property
    def warning(self) -> str | None:
        """While answers are unreliable, a sentence that says so."""
        return self.monitor.warning or self.cue_monitor.warning

    def monitor_of(self, answer: Answer) -> Monitor:
        """The monitor of trials whose stimulus is known from their marker, or that of those known from a cue."""
        marker, labelling = answer.trial.marker, answer.scorer.model.contract.labelling
        is_named = marker and labelling != "attention" and answer.truth == named_by(marker, labelling)
        return self.monitor if is_named else self.cue_monitor

    def note(self, answer: Answer) -> None:
        """Count a final answer."""
        self.flags, truth = answer.flags, answer.truth
        self.n_expert_failures += EXPERT_FAILED in self.flags
        if truth is None:
            return
        has_room = truth in self.absent or len(self.absent) < _ENOUGH_MARKERS
        if truth in answer.scorer.gallery.rows:
            self.n_in_gallery += 1
        elif has_room and not answer.trial.question:  # a question's markers need not name its picture
            self.absent[truth] += 1


class Pipeline:
    """Decodes one signal after another with `scorer`. Work that no answer waits for runs on `scheduler`."""

    def __init__(self, scorer: Scorer, settings: Settings, scheduler: Scheduler | None = None) -> None:
        self.scorer, self.settings, self.scheduler = scorer, settings, scheduler or Scheduler()
        self.cutter = self._new_cutter()
        self.learner = Learner(self.scheduler, settings.save_learned) if settings.learn else None
        self._preprocessor = Preprocessor(scorer.model, settings.calibrate)
        self._questions = Questions(settings, scorer.model.attention)
        self._states: dict[int, SessionState] = {}
        self._everyones = scorer.model
        self._person: str | None = None

    @property
    def session(self) -> Session:
        """The counts since the start, or since the last `cogstream/new-session`."""
        return self.cutter.experiment.session

    @property
    def state(self) -> SessionState:
        """What the trials of this session have left behind."""
        return self._state_of(self.session)

    @property
    def noise(self) -> Noise | None:
        """This session's noise. None while there is no signal in volts."""
        return self._preprocessor.noise(self.session.number, self.cutter.experiment.recorded_in)

    @property
    def events(self) -> str | None:
        """The regular expression for the markers that are stimuli, if there is one."""
        return self.settings.events_for(self.scorer.model.contract.events)

    @property
    def pools(self) -> bool:
        """Whether repetitions are pooled.

        Trials of one class are not repetitions of one stimulus. And a model that learns has been told what the earlier
        repetitions showed, so its pooled answers would be inflated.
        """
        return self.settings.pool > 0 and not self.scorer.model.has_classes and not self.learner

    def use(self, scorer: Scorer) -> None:
        """Answer by `scorer` from the next trial on. Any thread may call it."""
        self.scorer = scorer
        self.cutter.is_stimulus.known = scorer.gallery.rows

    def timing_for(self, header: Header) -> Timing:
        """What the user says now, or else what the recording has had, or else what the model was trained with."""
        given = Timing(self.settings.delay_ms, self.settings.onsets)
        return timing_for(header, given, self.scorer.model.contract.timing)

    def connect(self, header: Header, time_of: Callable[[int], float] | None = None) -> list[Outcome]:
        """A new signal starts from its sample 0. `time_of` gives a sample's time."""
        return list(
            self._decode(self.cutter.connect(header, self._shape_for(header), self.timing_for(header), time_of))
        )

    def push(self, block: Block, overloaded: Callable[[], bool] | None = None) -> Iterator[Outcome]:
        """Every outcome that `block` settles. While `overloaded`, trials are dropped undecoded."""
        is_idle = True
        for outcome in self._decode(self.cutter.push(block), overloaded):
            is_idle = False
            yield outcome
        if is_idle:
            self._preprocessor.catch_up()

    def give_up(self, reason: str) -> list[Outcome]:
        """The signal has stopped coming: drop the trials that wait for it, and close the open question."""
        return list(self._decode(self.cutter.give_up(reason)))

    def end(self, reason: str) -> list[Outcome]:
        """The signal is over: give up its open trials, and close its question."""
        return list(self._decode(self.cutter.end(reason)))

    def read(self, recording: Recording, *, batched: bool = False, final_only: bool = False) -> Iterator[Outcome]:
        """Every outcome of a whole recording, or with `final_only` all but the early answers.

        When `batched`, many epochs are scored at once, which is faster. The scores then differ only by rounding.
        """
        cuts = self._cuts(self.cutter, recording)
        steps = self._prepared(cut for cut in cuts if not final_only or not isinstance(cut, Epoch) or cut.final)
        while batch := list(itertools.islice(steps, _BATCH if batched else 1)):
            for place, step in enumerate(batch):
                yield from self._settle(step, itertools.islice(batch, place + 1, None))

    def calibrate_on(self, recording: Recording) -> None:
        """Fit the whitener on all of `recording`."""
        cuts = self._cuts(self._new_cutter(), recording)
        self._preprocessor.calibrate_on(cut for cut in cuts if isinstance(cut, Epoch) and cut.final)

    def warm_up(self) -> list[Concepts]:
        """Answer the epochs that are nearly whole, to no effect but that the code and weights are in the caches."""
        messages = []
        for epoch in self.cutter.due():
            if prepared := self._preprocessor.preview(epoch):
                answer = self._answer(_Pending(epoch.trial, epoch.window, epoch.final, prepared), (), self.state)
                if not self.scorer.has_large_gallery:  # its lists would push the fused targets out of the cache
                    messages.append(concepts_message(answer, self.settings.top_k))
        return messages

    def message(self, outcome: Outcome, latency_ms: float = 0.0) -> Concepts | Dropped | Decision:
        """The message that says `outcome`."""
        if isinstance(outcome, Answer):
            return concepts_message(outcome, self.settings.top_k, latency_ms)
        if isinstance(outcome, DecisionState):
            return outcome.decision
        return dropped_message(outcome)

    def _new_cutter(self) -> TrialCutter:
        return TrialCutter(self.events, self.scorer.gallery.rows, self.settings.every_ms)

    def _cuts(self, cutter: TrialCutter, recording: Recording) -> Iterator[Cut]:
        return cutter.read(recording, self._shape_for(recording.header), self.timing_for(recording.header))

    def _shape_for(self, header: Header) -> EpochShape:
        if self.learner:
            self.learner.is_simulated |= header.simulated
        return self._preprocessor.connect(header)

    def _state_of(self, session: Session) -> SessionState:
        """The last two sessions' are kept, since trials of the one before may still be in flight."""
        if session.number not in self._states:
            self._states = {number: state for number, state in self._states.items() if number >= session.number - 1}
            self._states[session.number] = SessionState(self.settings, self.scheduler)
        return self._states[session.number]

    def _decode(self, cuts: Iterable[Cut], overloaded: Callable[[], bool] | None = None) -> Iterator[Outcome]:
        for step in self._prepared(cuts, overloaded):
            yield from self._settle(step, ())

    def _prepared(
        self, cuts: Iterable[Cut], overloaded: Callable[[], bool] | None = None
    ) -> Iterator[_Pending | Drop[Trial] | Question]:
        """`cuts`, with each epoch preprocessed. The whitener adapts to one only when the next step is asked for."""
        for cut in cuts:
            if not isinstance(cut, Epoch):
                yield cut
            elif overloaded and overloaded():
                if cut.final:
                    yield Drop(cut.trial, "overload")
            elif isinstance(prepared := self._preprocessor.prepare(cut), Prepared):
                yield _Pending(cut.trial, cut.window, cut.final, prepared)
                if cut.final:
                    self._preprocessor.observe(cut.trial, prepared)
            elif prepared:
                yield prepared

    def _settle(self, step: _Pending | Drop[Trial] | Question, later: Iterable[object]) -> Iterator[Outcome]:
        """The outcomes of one step. The epochs among the `later` steps are scored along with it."""
        if isinstance(step, Question):
            reliability = self._state_of(step.session).monitor.reliability
            if decided := self._questions.close(step, self.scorer, reliability.inverse_temperature):
                yield decided
            self._take_refit()
            return
        if isinstance(step, Drop):
            step.trial.session.drops[step.reason] += 1
            yield step
            return
        self._turn_to(step.trial.recorded_in)
        state = self._state_of(step.trial.session)
        answer = self._answer(step, later, state)
        if step.final:
            step.trial.session.answered += 1
            yield self._pooled(answer, state)
            if decided := self._questions.add(answer, state.monitor.reliability.inverse_temperature):
                yield decided
            self._look_back(answer, state)
        else:
            yield answer
        self._learn(answer, state)

    def _turn_to(self, recorded_in: str | None) -> None:
        """A model of several people answers each of them by their own experts. One that learns stays with the first."""
        if not self._everyones.people or subject_of(recorded_in) == self._person:
            return
        if self._questions.is_open or (self.learner and self._person):
            return
        self._person = subject_of(recorded_in)
        self.use(Scorer(self._everyones.of_person(recorded_in), self.scorer.gallery, self.scorer.device))

    def _answer(self, pending: _Pending, later: Iterable[object], state: SessionState) -> Answer:
        scorer, reliability = self.scorer, state.monitor.reliability
        trial, window, prepared = pending.trial, pending.window, pending.prepared
        if pending.scored is None or pending.scored[0] is not scorer:
            _score([pending, *(each for each in later if isinstance(each, _Pending) and each.window == window)], scorer)
        assert pending.scored
        scores = pending.scored[1]
        weight = 0.0 if UNFAMILIAR in prepared.whitened.flags else reliability.inverse_temperature
        ranking = scorer.rank(
            window, scores.fused[0], rows=scorer.rows_of(trial.candidates), inverse_temperature=weight
        )
        return Answer(trial, window, pending.final, scorer, prepared, scores, ranking, reliability.alarm)

    def _pooled(self, answer: Answer, state: SessionState) -> Answer:
        scorer, marker, features = answer.scorer, answer.trial.marker, answer.scores.features[0]
        if not self.pools or not answer.familiar or marker is None or marker.id not in scorer.gallery.rows:
            return answer
        evidence = state.pool.add(marker.id, to_pool(scorer, answer.prepared.whitened.signal, features))
        if evidence.count == 1:
            return answer._replace(pooled=Repeated(1, features, answer.ranking))
        scores, inverse_temperature = (
            score_evidence(scorer, -1, [evidence]),
            state.monitor.reliability.inverse_temperature,
        )
        ranking = scorer.rank(
            -1,
            scores.fused[0],
            repetitions=evidence.count,
            rows=answer.ranking.rows,
            inverse_temperature=inverse_temperature,
        )
        return answer._replace(pooled=Repeated(evidence.count, scores.features[0], ranking))

    def _look_back(self, answer: Answer, state: SessionState) -> None:
        """What a trial teaches the session. It comes after the answer, so a trial's own marker never touches that."""
        header = self.cutter.header
        assert header
        state.monitor_of(answer).add(answer, header.delay_ms or 0.0)
        state.note(answer)

    def _learn(self, answer: Answer, state: SessionState) -> None:
        if not self.learner:
            return
        self.learner.add(answer, state.monitor_of(answer).reliability)
        if answer.final and not answer.trial.question:
            self._take_refit()

    def _take_refit(self) -> None:
        """Never within a question, whose cue the refit may have learned from."""
        if not self.learner or self._questions.is_open:
            return
        if scorer := self.learner.better(self.scorer):
            self.use(scorer)


def _score(batch: list[_Pending], scorer: Scorer) -> None:
    """Give epochs of one window their scores."""
    scores = scorer.score(batch[0].window, np.array([each.prepared.whitened.signal for each in batch]))
    for number, each in enumerate(batch):
        each.scored = scorer, scores.row(number) if len(batch) > 1 else scores


def status_of(pipeline: Pipeline) -> Status:
    """The counts, the channels' health and the warnings."""
    scorer, session, noise, header = pipeline.scorer, pipeline.session, pipeline.noise, pipeline.cutter.header
    training, rows = scorer.model.training, scorer.rows_of(pipeline.cutter.experiment.candidates)
    progress = noise.progress if noise and noise.whitener is None else None
    return Status(
        session=session.number,
        state="calibrating" if progress else "running",
        detail=progress or "",
        warnings=warnings_of(pipeline),
        counts=Counts(session.stimuli, session.answered, session.drops.total(), session.ignored.total()),
        drops=dict(session.drops),
        ignored=dict(session.ignored),
        channels=_channels(pipeline),
        flags=pipeline.state.flags,
        noise_shift=noise.shift if noise else None,
        gallery=len(scorer.gallery if rows is None else rows),
        verdict=training["verdict"],
        simulated=bool(header and header.simulated) or training["simulated"],
        classes=scorer.model.has_classes,
        attention=scorer.model.attention,
        confidence=pipeline.settings.confidence,
        pooling=pipeline.pools,
        unreliable=pipeline.state.warning,
        learning=pipeline.learner.progress if pipeline.learner else None,
    )


def warnings_of(pipeline: Pipeline) -> list[str]:
    """Sentences for a person, the same for `serve`, `decode` and `evaluate`."""
    scorer, session, state = pipeline.scorer, pipeline.session, pipeline.state
    gallery, training, warnings = scorer.gallery, scorer.model.training, []
    if unreliable := state.warning:
        warnings.append(unreliable)
    if noise := pipeline.noise:
        warnings += noise.warnings()
    if pipeline.learner:
        warnings += pipeline.learner.warnings
    warnings += filter(None, [pipeline.scheduler.failure, pipeline.cutter.experiment.refusal])
    if state.n_expert_failures:
        warnings.append(
            f"An expert of your own failed or hung, so it is missing from {state.n_expert_failures} answers."
        )
    if training["verdict"] == "confounded":
        warnings.append("The model was trained on a confounded design: its answers may reflect drift, not sight.")
    if training.get("validation", {}).get("at_chance"):
        warnings.append("The model was at chance in training's validation: its answers are guesses.")
    if session.ignored.total() >= _ENOUGH_MARKERS and not session.stimuli:
        warnings.append("Markers arrive, but none counts as a stimulus. Name the stimuli with --events.")
    if scorer.model.attention:
        return warnings
    if state.absent.total() >= _ENOUGH_MARKERS and not state.n_in_gallery:
        warnings.append(
            f"No marker ({listing(state.absent)}) names an entry of the gallery ({', '.join(gallery.ids[:3])}, ...), "
            "so no answer is scored. If they should, give their --gallery."
        )
    if unknown := sorted(id_ for id_ in session.named if id_ not in gallery.rows):
        warnings.append(f"These candidates are not in the gallery: {some(unknown)}.")
    return warnings


def trace_of(pipeline: Pipeline) -> Trace | None:
    """The last seconds of the signal, for a display. None while there is no signal in volts."""
    header = pipeline.cutter.header
    if header is None or header.preprocessed:
        return None
    return health.trace(pipeline.cutter.recent(health.SECONDS), header.sfreq, pipeline.scorer.model.contract.ch_names)


def _channels(pipeline: Pipeline) -> list[Channel]:
    header, noise = pipeline.cutter.header, pipeline.noise
    if header is None or noise is None:
        return []
    usual = np.diag(noise.whitener.covariance) if noise.whitener else None
    ch_names = pipeline.scorer.model.contract.ch_names
    return health.channel_health(pipeline.cutter.recent(health.SECONDS), header.sfreq, ch_names, usual)
