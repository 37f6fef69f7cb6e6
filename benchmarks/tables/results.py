"""The measurements so far. A time counts only if its answer agrees with a peer's."""

import json
from pathlib import Path

from benchmarks.tables.measure import Measurement
from benchmarks.tables.problem import Answer
from benchmarks.tables.routes import PEERS
from benchmarks.tables.workloads import WORKLOADS

TOLERANCE = 1e-6  # between standardised weights, in spreads of the label


class Results:
    """With a `path`, measurements add up over several runs of the benchmark."""

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._measured: dict[tuple[str, str], Measurement] = {}
        for entry in json.loads(path.read_text()) if path and path.exists() else []:
            key = entry.pop("workload"), entry.pop("route")
            if answer := entry["answer"]:
                weights = {(feature, level): w for feature, level, w in answer["weights"]}
                entry["answer"] = Answer(weights, answer["scales"])
            self._measured[key] = Measurement(**entry)

    def add(self, workload: str, route: str, measurement: Measurement) -> None:
        self._measured[workload, route] = measurement
        if self._path:
            entries = []
            for (workload, route), found in self._measured.items():
                entry = {"workload": workload, "route": route, **vars(found)}
                if found.answer:
                    weights = [[*key, weight] for key, weight in found.answer.weights.items()]
                    entry["answer"] = {"weights": weights, "scales": found.answer.scales}
                entries.append(entry)
            self._path.write_text(json.dumps(entries))

    def checked(self, workload: str, route: str) -> Measurement | None:
        """A measurement that may be reported."""
        found = self._measured.get((workload, route))
        return found if found and not self.fault(workload, route) else None

    def fault(self, workload: str, route: str) -> str | None:
        """Why a measurement may not be reported. The first peer's answer is the reference."""
        answer = self._measured[workload, route].answer
        if answer is None:
            return None
        peer = next((peer for peer in PEERS if (workload, peer) in self._measured), None)
        if peer is None:
            return "no peer's answer to check against"
        reference = self._measured[workload, peer].answer
        assert reference is not None
        distance = reference.distance(answer, WORKLOADS[workload].label)
        return None if distance <= TOLERANCE else f"differs from {peer} by {distance:.1e}"

    def line(self, workload: str, route: str) -> str:
        found = self._measured[workload, route]
        figures = f"{found.seconds:9.3f} s {found.megabytes:7.0f} MB  ({found.runs} runs)"
        return f"{workload:18} {route:16} {self.fault(workload, route) or figures}"
