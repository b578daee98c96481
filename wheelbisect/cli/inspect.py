"""`doctor` and `workloads`, which install nothing."""

from wheelbisect.cli.outputs import Outputs
from wheelbisect.cli.request import Request
from wheelbisect.doctor.examine import examine
from wheelbisect.errors import CannotRunError
from wheelbisect.plan.matrix import Options
from wheelbisect.report.catalogue import catalogue_markdown, catalogue_terminal, make_catalogue
from wheelbisect.report.diagnosis import diagnosis_markdown, diagnosis_terminal


def run_doctor(request: Request) -> int:
    diagnosis = examine(request.settings, request.machine)
    request.outputs.write(diagnosis, diagnosis_terminal, diagnosis_markdown)
    return 0 if diagnosis.can_run else CannotRunError.exit_status


def list_workloads(flags: Options) -> int:
    Outputs(flags).write(make_catalogue(), catalogue_terminal, catalogue_markdown)
    return 0
