"""Run a model in the further ways in which people use it. Each scenario is a file with a function `record`."""

from msgspec.structs import replace

from graphdiff.errors import show_if_debugging
from graphdiff.graph.probe import ScenarioRecord
from graphdiff.graph.recording import Recording
from graphdiff.graph.scenarios import Omission, Scenario
from graphdiff.progress import announce
from graphdiff.record.torch.running.guards import ScenarioWatcher
from graphdiff.record.torch.scenarios import (
    decoding,
    gradients,
    history,
    initial_weights,
    padding,
    precision,
    sizes,
    training,
)
from graphdiff.record.torch.scenarios.blame import recorded
from graphdiff.record.torch.scenarios.stage import Stage, TooCostlyError, UnclearUseError

# Each returns None where its scenario does not apply.
RECORDERS = {
    Scenario.INITIAL_WEIGHTS: initial_weights.record,
    Scenario.TRAINING: training.record,
    Scenario.GRADIENTS: gradients.record,
    Scenario.DECODING: decoding.record,
    Scenario.PADDING: padding.record,
    Scenario.SIZES: sizes.record,
    Scenario.PRECISION: precision.record,
    Scenario.HISTORY: history.record,
}


def run_scenarios(stage: Stage, how: Recording) -> dict[str, ScenarioRecord]:
    """Return the record of each chosen scenario that applies. One that cannot run says why, and never raises."""
    records, stage.limit = {}, how.scenario_limit
    for done, name in enumerate(how.scenarios, 1):
        announce(f"running the scenario {name}", len(how.scenarios) - done)
        stage.backend.scenario_guards = guards = ScenarioWatcher()
        try:
            record = recorded(RECORDERS[Scenario(name)], stage, trains=name in (Scenario.TRAINING, Scenario.GRADIENTS))
        except TooCostlyError as error:
            record = ScenarioRecord(Omission.TOO_COSTLY, str(error))
        except UnclearUseError as error:
            record = ScenarioRecord(Omission.NOT_FOUND, str(error))
        except Exception as error:  # the other scenarios are still worth having
            show_if_debugging(error)
            record = ScenarioRecord(Omission.OWN_FAULT, type(error).__name__)
        if record:
            records[name] = replace(record, idle_guards=guards.idle())
    stage.backend.scenario_guards = None
    return records
