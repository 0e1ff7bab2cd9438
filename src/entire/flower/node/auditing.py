"""`entire replay`: an auditor's spot check at a partner's site."""

from pathlib import Path

from entire.core.errors import InputError
from entire.flower.node.home import Home
from entire.flower.node.settings import NodeSettings
from entire.ledger.findings import Finding
from entire.screening.sample_file import SampleFile
from entire.torch.replay import replay
from entire.torch.table_job import TableJob


def audit(file: Path, table: Path, home: Path | None) -> Finding:
    """With the partner's `home`, its table is read as its node read it, and the code that it approved may run."""
    work = SampleFile.read(file)
    heading, task = work.heading, work.heading.table
    if task is None:
        raise InputError(f"{file} is not of a run on tables. Repeat it from Python, with entire.replay.")
    if heading.programme is None or heading.period is None:
        raise InputError(f"{file} does not name its run. Have this release's `entire spot-check` write it again.")
    model = dataset = None
    if home:
        if (signed := Home(home).state.signed) is None or Home(home).client != heading.client:
            raise InputError(f"{file} is not the work of the partner whose home is {home}. Check both names.")
        approval = signed.approval
        if approval.proposal.plan.table.model != task.model:
            raise InputError(f"The partner of {home} has not approved the model that {file} names.")
        job = TableJob(task, approval.settings, NodeSettings.of(approval.settings).min_count)
        model, dataset = (
            job.model(Home(home).code_folder(approval.proposal.plan)),
            job.tensors(job.examples(table).train),
        )
    found = replay(file, model, dataset, table=table)
    about = heading.model_dump(include={"programme", "client", "period"})
    return Finding(**about, work=work.checksum, match=found.match, reason=found.reason)
