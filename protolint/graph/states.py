"""Include and exclude rules: which layers a state keeps, and which states a net is written for."""

from pathlib import PurePath

from protolint.graph.model import State
from protolint.layers import all_specs
from protolint.limits import MAX_LAYERS_IN_ALL_STATES
from protolint.schema.message import Message

_MAX_STATES = 32
_PHASE_WORDS = {"train": "TRAIN", "test": "TEST", "val": "TEST", "deploy": "TEST"}


def meets(rule: Message, state: State) -> bool:
    return (
        ("phase" not in rule or rule.phase == state.phase)
        and ("min_level" not in rule or state.level >= rule.min_level)
        and ("max_level" not in rule or state.level <= rule.max_level)
        and state.stages.issuperset(rule.stage)
        and state.stages.isdisjoint(rule.not_stage)
    )


def is_included(layer: Message, state: State) -> bool:
    if layer.include:
        return any(meets(rule, state) for rule in layer.include)
    return not any(meets(rule, state) for rule in layer.exclude)


def merged(state: State, override: Message) -> State:
    """Protobuf's merge of a NetState: its phase and level replace, and its stages add."""
    return State(
        override.phase if "phase" in override else state.phase,
        state.stages.union(override.stage),
        override.level if "level" in override else state.level,
    )


def candidate_states(net: Message) -> list[State]:
    """Each phase that the net is written for, plain and with what each of its rules asks for."""
    rules = [rule for layer in net.layer for rule in (*layer.include, *layer.exclude)]
    base = merged(State(), net.state)
    settings = {(base.stages, base.level, None): None}
    for rule in rules:
        stages = base.stages.union(rule.stage or rule.not_stage[:1])
        levels = [rule.min_level] if "min_level" in rule else []
        levels += [rule.max_level, rule.max_level + 1] if "max_level" in rule else []
        for level in levels or [base.level]:
            settings[stages, level, rule.phase if "phase" in rule else None] = None
    states = {
        State(phase, stages, level): None
        for phase in _phases(net, rules)
        for stages, level, only in settings
        if only in (None, phase)
    }
    return list(states)[: min(_MAX_STATES, MAX_LAYERS_IN_ALL_STATES // (len(net.layer) or 1))]


def phase_named_by(path: str) -> str | None:
    """The one phase that a file such as `train.prototxt` or `ssd_deploy.prototxt` is meant for."""
    words = PurePath(path).stem.lower().split("_")
    phases = {_PHASE_WORDS[word] for word in words if word in _PHASE_WORDS}
    return phases.pop() if len(phases) == 1 else None


def _phases(net: Message, rules: list[Message]) -> list[str]:
    if not any("phase" in rule for rule in rules):  # Both phases have the same layers.
        return ["TRAIN" if any(_is_loss(layer) for layer in net.layer) else "TEST"]
    phases = [phase for phase in ("TRAIN", "TEST") if _is_written_for(net, phase)]
    return phases or ["TRAIN", "TEST"]


def _is_loss(layer: Message) -> bool:
    spec = all_specs().get(layer.type)
    return any(layer.loss_weight) or (spec.is_loss if spec else "Loss" in layer.type)


def _is_written_for(net: Message, phase: str) -> bool:
    """Some layer is meant for this phase, or the data does not depend on the phase."""
    fed_only_in_other_phase = False
    for layer in net.layer:
        phases = _phases_of(layer)
        if phases == {phase}:
            return True
        fed_only_in_other_phase |= not layer.bottom and phase not in phases
    return not fed_only_in_other_phase


def _phases_of(layer: Message) -> set[str]:
    both = {"TRAIN", "TEST"}
    if layer.include:
        is_open = any("phase" not in rule for rule in layer.include)
        return both if is_open else {rule.phase for rule in layer.include}
    return both - {rule.phase for rule in layer.exclude if vars(rule).keys() == {"phase"}}


def depends_on_stage(layer: Message) -> bool:
    """Whether a stage or a level decides if the layer is there."""
    return any(vars(rule).keys() - {"phase"} for rule in (*layer.include, *layer.exclude))


def waits_for_stage(layer: Message, phase: str) -> bool:
    """Whether some stage or level could bring a layer into this phase."""
    return phase in _phases_of(layer) and depends_on_stage(layer)
