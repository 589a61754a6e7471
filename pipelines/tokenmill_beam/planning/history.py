"""A job's plan for an output that has been made before, whose shards keep their places."""

from dataclasses import replace

from tokenmill_beam.lifecycle.situation import Findings
from tokenmill_beam.planning.plan import Plan
from tokenmill_beam.sources.planning.changes import named_as_before, stamp_fingerprint
from tokenmill_beam.sources.tasks import Append, default_shard_size


def with_history(plan: Plan, found: Findings, takes_new_files: bool) -> Plan:
    """The plan with each file in the append that it came with. Any new ones make another, or are left out.

    Without new files, all have the names that the output knows them by.
    """
    assert found.description is not None
    manifest, ledger, _ = found.description
    files = plan.corpus.files
    later = {name: place for place, one in enumerate(manifest.appended, 1) for name in one.files}
    if ledger and found.has_grown:
        places = {found.prefix + file.name: later.get(file.name, 0) for file in ledger.files}
        new = len(manifest.appended) + 1
        files = [file._replace(append=places.get(file.name, new)) for file in files]
        if not takes_new_files:
            files = [file._replace(name=file.name.removeprefix(found.prefix)) for file in files if file.append != new]
    else:
        before = named_as_before(ledger.files, files) if ledger else files
        files = [file._replace(append=later[file.name]) if file.name in later else file for file in before]

    def size_for(place: int) -> int:
        return plan.job.output.shard_size or default_shard_size([file for file in files if file.append == place])

    appends = [Append(0, ledger.shard_size if ledger and ledger.shard_size else size_for(0))]
    appends += (Append(one.first_task, one.shard_size) for one in manifest.appended)
    if ledger and takes_new_files:
        appends.append(Append(ledger.next_task, size_for(len(appends))))
    if len(appends) == 1 and not found.has_grown:
        return plan.with_corpus(replace(plan.corpus, files=files, appends=appends), files, manifest)
    return plan.with_corpus(plan.corpus.in_appends(files, appends), files, manifest)


def as_begun(plan: Plan, found: Findings) -> Plan:
    """The plan of an unfinished first run, without the files that have come since."""
    names = {found.prefix + name: name for name in found.begun_with}
    files = [file._replace(name=names[file.name]) for file in plan.corpus.files if file.name in names]
    first = Append(0, plan.job.output.shard_size or default_shard_size(files))
    corpus = replace(plan.corpus, root=plan.corpus.root + found.prefix).in_appends(files, [first])
    identity = plan.request.identity.model_copy(update={"inputs": stamp_fingerprint(files)})
    return replace(plan, request=replace(plan.request, identity=identity)).with_corpus(corpus, files, None)
