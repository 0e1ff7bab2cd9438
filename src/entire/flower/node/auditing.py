"""`entire replay`: an auditor's spot check at a partner's site."""

from pathlib import Path

from entire.core.errors import InputError
from entire.data.tabular.client_table import ClientTable
from entire.flower.node.home import Home
from entire.flower.node.settings import NodeSettings
from entire.learning.choice import kind_of
from entire.ledger.findings import Finding
from entire.runs.replay import repeated, replay
from entire.screening.sample_file import SampleFile


def audit(file: Path, table: Path, home: Path | None) -> Finding:
    """With the partner's `home`, its table is read as its node read it, and the code that it approved may run."""
    work = SampleFile.read(file)
    heading, task = work.heading, work.heading.table
    if task is None:
        raise InputError(f"{file} is not of a run on tables. Repeat it from Python, with entire.replay.")
    if heading.programme is None or heading.period is None:
        raise InputError(f"{file} does not name its run. Have this release's `entire spot-check` write it again.")
    if home:
        if (signed := Home(home).state.signed) is None or Home(home).client != heading.client:
            raise InputError(f"{file} is not the work of the partner whose home is {home}. Check both names.")
        approval = signed.approval
        if approval.proposal.plan.table.model != task.model:
            raise InputError(f"The partner of {home} has not approved the model that {file} names.")
        own = ClientTable(task, approval.settings, NodeSettings.of(approval.settings).min_count)
        code = Home(home).code_folder(approval.proposal.plan)
        found = repeated(work, kind_of(task.model).load().worker(own, own.examples(table), code, "cpu"), table)
    else:
        found = replay(file, table=table)
    about = heading.model_dump(include={"programme", "client", "period"})
    return Finding(**about, work=work.checksum, match=found.match, reason=found.reason)
