"""The whole examination. It takes no lock and writes nothing."""

from laketender.config.model import TableConfig
from laketender.doctor import instants, losses, runs, services, surroundings, symptoms
from laketender.doctor.findings import Chain, Finding, Severity, chains, suspects_in
from laketender.doctor.patient import Patient
from laketender.errors import DamagedError, RefusedError, StorageError
from laketender.fleet.standing import Standing
from laketender.outcome import Progress, no_progress

_EXAMINATIONS = (
    instants.examine_instants,
    instants.examine_savepoints,
    surroundings.examine_format,
    surroundings.examine_lock,
    surroundings.examine_clock,
    surroundings.examine_writer,
    losses.examine_compacted_rows,
    losses.examine_twins,
    losses.examine_plans,
    services.examine_services,
    runs.examine_last_verification,
    symptoms.examine_logs,
    symptoms.examine_cleaning,
    symptoms.examine_cleaners_scope,
    symptoms.examine_timelines,
    symptoms.examine_metadata_lag,
)


def diagnose(entry: TableConfig, standing: Standing | None = None, progress: Progress = no_progress) -> list[Chain]:
    """A chain for each root cause, the gravest first; none for a table that needs nothing."""
    try:
        patient = Patient(entry, entry.open(), standing or Standing())
    except (RefusedError, DamagedError) as error:
        kind = "not_served" if isinstance(error, RefusedError) else "damaged_data"
        return chains([Finding(kind, Severity.CRITICAL, str(error))])
    findings: list[Finding] = []
    for done, examine in enumerate(_EXAMINATIONS):
        progress(done, len(_EXAMINATIONS))
        try:
            for finding in examine(patient):
                findings.append(finding)
        except RefusedError as error:
            findings.append(Finding("not_served", Severity.CRITICAL, str(error), about=error.blocker))
        except (DamagedError, StorageError) as error:
            # What stops one examination must not hide the findings of the others.
            findings.append(Finding("unreadable", Severity.CRITICAL, str(error), causes=suspects_in(str(error))))
    return chains(list(dict.fromkeys(findings)))
