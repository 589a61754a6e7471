"""The stages that count the training data's tokens, and learn a tokenizer from the counts."""

from dataclasses import replace

from tokenmill.errors import DataError
from tokenmill.tokenizer import Tokenizer
from tokenmill.tokenizer_files import learned_figures
from tokenmill_beam.beam.do_fns import per_part
from tokenmill_beam.driver.feed import Feed
from tokenmill_beam.driver.job_run import JobRun
from tokenmill_beam.encoding.tokenizer_choice import as_stored, from_files, recipe_of
from tokenmill_beam.sources.tasks import unpacked_size
from tokenmill_beam.stages.numbering import Numbering
from tokenmill_beam.stages.vocabulary import LEARNED, Counting, PartCountSender


def count(run: JobRun, documents: Feed) -> Tokenizer:
    settings = run.plan.job.tokenizer
    book = run.checkpoints("counts")
    counting = Counting.plan(recipe_of(settings), unpacked_size(run.plan.corpus.files), book.products)

    send = per_part(PartCountSender, counting, book, offloads=True)
    parts = Numbering.of(run.stage("Counting", "counts", documents, send))
    counting = replace(counting, exchange=counting.exchange.written_by(parts))
    run.finish_exchange("Counting", "counts", counting.exchange)
    run.perform("Ranking", "ranked", counting.exchange.partitions, counting.rank)
    learned = run.perform_once("Learning", "learned", counting.learn)

    files = {file.path.removeprefix(LEARNED): book.products.fetch(file.path) for file in learned.files}
    if not learned_figures(files)["counted_tokens"]:
        raise DataError("there is nothing to build a vocabulary from: the training data holds no token")
    tokenizer = as_stored(from_files(settings, files), run.plan.job.layout)
    run.claim.write_tokenizer(tokenizer.spec.files)
    return tokenizer
