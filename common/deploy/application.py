"""The MONAI Deploy graph: read, segment, write.

The SDK's own DICOM operators swap row and column spacing, accept missing slices and take no photographs, so
these wrap the reader, predictor and writer of ``dgseg predict``.
"""

import sys
from typing import Any

from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application, Operator, OperatorSpec

from common.deploy.job import Job


class _JobOperator(Operator):
    def __init__(self, fragment: Application, *conditions: Any, job: Job, name: str) -> None:
        self.job = job
        super().__init__(fragment, *conditions, name=name)


class ReadOperator(_JobOperator):
    """Emits one input each time that it runs: a study's suitable series, or a photograph."""

    def setup(self, spec: OperatorSpec) -> None:
        spec.output("scan")

    def start(self) -> None:
        self._waiting = iter(self.job.inputs)

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        path = next(self._waiting)
        with self.job.attempt(path):
            op_output.emit(self.job.read(path), "scan")


class SegmentOperator(_JobOperator):
    """Runs the bundle's predictor."""

    def setup(self, spec: OperatorSpec) -> None:
        spec.input("scan")
        spec.output("prediction")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        scan = op_input.receive("scan")
        with self.job.attempt(scan.name):
            op_output.emit(self.job.predictor.segment(scan), "prediction")


class WriteOperator(_JobOperator):
    """Writes the results as DICOM."""

    def setup(self, spec: OperatorSpec) -> None:
        spec.input("prediction")

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        prediction = op_input.receive("prediction")
        with self.job.attempt(prediction.scan.name):
            self.job.write(prediction)


class SegmentationApp(Application):
    def __init__(self, job: Job) -> None:
        self.job = job
        super().__init__([sys.executable])  # Left to itself it reads our command line, for options of its own.

    def compose(self) -> None:
        read = ReadOperator(self, CountCondition(self, len(self.job.inputs)), job=self.job, name="read")
        segment = SegmentOperator(self, job=self.job, name="segment")
        write = WriteOperator(self, job=self.job, name="write")
        self.add_flow(read, segment, {("scan", "scan")})
        self.add_flow(segment, write, {("prediction", "prediction")})
