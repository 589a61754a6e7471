"""Each trainer's own reader, set up by an output's card. As a script, it prints the examples that a trainer gets.

The trainers lie in .venv/trainers without most of their dependencies, so this runs in a process of its own.
"""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from unittest.mock import MagicMock

TRAINERS = Path(__file__).parents[1] / ".venv/trainers"
LENGTH = 16


def block(card, language):
    return re.findall(rf"```{language}\n(.*?)```", card, re.DOTALL)[-1]


def settings_in(out):
    import yaml

    return yaml.safe_load(block((out / "README.md").read_text(), "yaml").replace("OUT", str(out)))


def words_in(out, **variables):
    """The arguments on the card, as a shell passes them."""
    command = f"printf '%s\\n' {block((out / 'README.md').read_text(), 'sh')}"
    return subprocess.check_output(command, shell=True, env={"OUT": str(out), **variables}, text=True).splitlines()


def run_python_in(out, **names):
    os.chdir(out)
    module = sys.modules["card"] = ModuleType("card")
    vars(module).update(names)
    exec(block((out / "README.md").read_text(), "python"), vars(module))
    return module


def bare(*packages):
    """Make some packages empty, so that one of their modules can be imported alone."""
    for name in packages:
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(TRAINERS / name.replace(".", "/"))]


def absent(*modules):
    sys.modules.update({name: MagicMock() for name in modules})


def axolotl(out):
    bare("axolotl.utils.data")
    from axolotl.utils.data.shared import load_dataset_with_config
    from axolotl.utils.data.wrappers import get_dataset_wrapper
    from axolotl.utils.dict import DictDefault

    settings = DictDefault(settings_in(out))
    [named] = map(DictDefault, settings.datasets)
    rows = load_dataset_with_config(named, False)
    rows = rows[named.split] if isinstance(rows, dict) else rows
    rows, _ = get_dataset_wrapper(named, None, settings, None, rows)
    return [row for row in rows.to_list() if len(row["input_ids"]) <= settings.sequence_len]


def llama_factory(out):
    bare("llamafactory", "llamafactory.data")
    from datasets import load_from_disk
    from llamafactory.data.data_utils import get_dataset_module

    return get_dataset_module(load_from_disk(settings_in(out)["tokenized_path"]))["train_dataset"].to_list()


def torchtitan(out):
    absent("torchtitan.models.common.mtp")
    import grain.python as grain
    from torchtitan.components.data import DatasetBuildContext, DatasetIterationPolicy

    context = DatasetBuildContext(
        tokenizer=None, max_context_length=256, num_tokens_per_microbatch=256, read_options=grain.ReadOptions()
    )
    policy = DatasetIterationPolicy(
        seed=0, shuffle=False, repeat=False, dp_rank=0, dp_world_size=1, streaming_shuffle_buffer_size=1
    )
    rows = run_python_in(out, path=str(out)).packed.build(context=context, dataset_iteration_policy=policy)
    return [{"input_ids": row.input_ids, "targets": row.labels} for row in rows]


def nemo(out):
    bare("nemo_automodel", "nemo_automodel.components.datasets.llm")
    import torch
    from megatron.core.datasets import helpers_cpp
    from nemo_automodel.components.datasets.llm.megatron import megatron_utils
    from transformers import AutoTokenizer

    megatron_utils.compile_helper = lambda: helpers_cpp  # Its own copy of these would take a minute to compile.
    torch.distributed.get_rank = lambda: 0
    from nemo_automodel.components.datasets.llm import megatron_dataset

    def samples(settings, steps):
        assert settings.pop("_target_") == f"{megatron_dataset.__name__}.MegatronPretraining"
        settings["tokenizer"] = AutoTokenizer.from_pretrained(settings["tokenizer"]["pretrained_model_name_or_path"])
        data = megatron_dataset.MegatronPretraining(**settings, seq_length=LENGTH, trainer_max_steps=steps)
        data.build()
        dataset = data.get_dataset(settings["splits_to_build"])
        return [{"input_ids": dataset[index]["input_ids"].tolist()} for index in range(len(dataset))]

    os.chdir(out.parent)
    assert samples(settings_in(out)["validation_dataset"], 40)
    return samples(settings_in(out)["dataset"], 40)


def maxtext(out):
    bare("maxtext", "maxtext.input_pipeline")
    from maxtext.input_pipeline._mmap_datasource import create_mmap_npy_source

    with tempfile.TemporaryDirectory() as cache:
        settings = dict(word.split("=") for word in words_in(out, CACHE=cache))
        assert (settings["grain_file_type"], settings["tokenize_train_data"]) == ("mmap_npy", "false")
        rows = create_mmap_npy_source(settings["grain_train_files"], int(settings["mmap_eod_id"]), LENGTH, False)
        return [{"input_ids": row["text"]} for row in rows]


def olmo_core(out):
    dataset = run_python_in(out, sequence_length=int(os.environ.get("LENGTH", LENGTH))).dataset
    with tempfile.TemporaryDirectory() as dataset.work_dir:
        built = dataset.build()
        built.prepare()
        return [{key: value for key, value in built[at].items() if key != "metadata"} for at in range(len(built))]


def nanotron(out):
    """The class that nanotron reads a folder with is datatrove's."""
    from datatrove.utils.dataset import DatatroveFolderDataset

    settings = settings_in(out)["data_stages"][0]["data"]["dataset"]
    assert settings["tokenizer_name"] == settings_in(out)["tokenizer"]["tokenizer_name_or_path"]
    width = settings["token_size_in_bytes"]
    for path in Path(settings["dataset_folder"]).glob("*.metadata"):
        assert path.read_text().splitlines()[0] == f"{settings['tokenizer_name']}|{width}"
    rows = DatatroveFolderDataset(settings["dataset_folder"], LENGTH, "*.ds", token_size=width, return_positions=True)
    return [rows[at] for at in range(len(rows))]


def litgpt(out):
    bare("litgpt")
    from litgpt.data.lit_data import LitData

    words = words_in(out)
    settings = dict(zip(words[::2], words[1::2], strict=True))
    data = LitData(settings["--data.data_path"], json.loads(settings["--data.split_names"]), num_workers=0)
    data.connect(max_seq_length=LENGTH)
    assert next(iter(data.val_dataloader())).shape == (1, LENGTH + 1)
    return [{"input_ids": batch[0].long()} for batch in data.train_dataloader()]


def llm_foundry(out):
    bare("streaming", "streaming.base", "llmfoundry", "llmfoundry.data")
    from streaming.base.dataset import Stream, StreamingDataset
    from transformers import AutoTokenizer, DataCollatorForLanguageModeling

    vars(sys.modules["streaming"]).update(Stream=Stream, StreamingDataset=StreamingDataset)
    absent("composer.core.data_spec", "llmfoundry.registry", "llmfoundry.utils.registry_utils")
    from llmfoundry.data.text_data import ConcatenatedSequenceCollatorWrapper, StreamingTextDataset

    settings = settings_in(out)
    tokenizer = AutoTokenizer.from_pretrained(settings["tokenizer"]["name"], **settings["tokenizer"]["kwargs"])
    keys = settings["train_loader"]["dataset"]
    collate = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    collate = ConcatenatedSequenceCollatorWrapper(collate, keys.pop("eos_token_id"))
    rows = StreamingTextDataset(tokenizer, batch_size=1, validate_hash="sha256", **keys)
    return [{key: value[0] for key, value in collate([rows[at]]).items()} for at in range(len(rows))]


def levanter(out):
    import draccus
    from levanter.data.text.datasets import LmDataConfig
    from levanter.data.text.formats import preprocessor_for_format

    config = draccus.decode(LmDataConfig, settings_in(out)["data"])
    [component] = config.components.values()
    source = component.source.get_shard_source("train")
    rows = [row for name in source.shard_names for row in source.open_shard(name)]
    return preprocessor_for_format(component.format, config.the_tokenizer)(rows)


def read_with(trainer, out, python=sys.executable, **variables):
    """The examples of `train`, each as a dict of lists."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_DATASETS_CACHE": str(out.parent / "cache"), **variables}
    done = subprocess.run([python, __file__, trainer, out], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


def _refuse_connection(*arguments):
    raise OSError("a reader needs no network")


if __name__ == "__main__":
    socket.socket.connect = socket.getaddrinfo = _refuse_connection
    os.environ.update(AXOLOTL_DO_NOT_TRACK="1")
    sys.path += [str(TRAINERS)] * (sys.argv[1] != "levanter")
    examples = globals()[sys.argv[1].replace("-", "_")](Path(sys.argv[2]))
    print("\n" + json.dumps(examples, default=lambda array: array.tolist()))
