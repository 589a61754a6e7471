"""What a tokenizer's class takes for granted in `transformers` 4.57, and a config without that class must state."""

from tokenmill.engines.definition import Definition, Json
from tokenmill.loading.configs import Configs

# Names are those of classes and of model types, as `family_of` spells them. Many are both.
_WITH_TYPE_IDS = {
    *("albert", "bert", "bertjapanese", "bertweet", "blenderbotsmall", "canine", "convbert", "cpm", "ctrl", "deberta"),
    *("debertav2", "dprcontextencoder", "dprquestionencoder", "dprreader", "electra", "flaubert", "fnet", "funnel"),
    *("herbert", "layoutlm", "layoutlmv2", "lxmert", "markuplm", "mobilebert", "phobert", "pretrained", "rembert"),
    *("rocbert", "roformer", "splinter", "squeezebert", "tapas", "xlm", "xlnet"),
    *("align", "bark", "blip", "bros", "chineseclip", "dpr", "ernie", "git", "groundingdino", "megatronbert"),
    *("mmgroundingdino", "nezha", "nystromformer", "qdqbert", "tvp", "vilt", "visualbert", "yoso"),
}
_PADDING_LEFT = {
    *("codellama", "cohere", "gemma", "llama", "xlnet"),
    *("arcee", "aria", "ayavision", "chameleon", "cohere2", "colpali", "deepseekv2", "deepseekv3", "deepseekvl"),
    *("deepseekvlhybrid", "diffllama", "ernie45", "ernie45moe", "gemma2", "gemma3", "gemma3n", "gemma3ntext"),
    *("gemma3text", "idefics", "idefics2", "idefics3", "jamba", "janus", "jetmoe", "llama4", "llama4text", "llava"),
    *("llavanext", "llavanextvideo", "llavaonevision", "ministral", "mistral", "mistral3", "mixtral", "mllama"),
    *("paligemma", "persimmon", "phi3", "phimoe", "recurrentgemma", "shieldgemma2", "siglip2", "t5gemma"),
    *("videollava", "vipllava", "zamba", "zamba2"),
}


def family_of(configs: Configs) -> str:
    """The tokenizer's family, by its class or else by the model's type. It is empty if neither says."""
    names = (configs.class_name, configs.model.get("tokenizer_class"), configs.model.get("model_type"))
    # The backends of `transformers` 5 serve any model.
    name = next((str(name) for name in names if name and not str(name).endswith("Backend")), "")
    return "".join(filter(str.isalnum, name.partition("Tokenizer")[0])).lower()


def taken_for_granted(family: str, definition: Definition) -> Json:
    has_types = family in _WITH_TYPE_IDS if family else _is_like_bert(definition)
    types = ["token_type_ids"] if has_types else []
    options: Json = {"model_input_names": ["input_ids", *types, "attention_mask"]}
    # Padding that the tokenizer.json stores overrules the class.
    if family in _PADDING_LEFT and not definition.json.get("padding"):
        options["padding_side"] = "left"
    return options


def _is_like_bert(definition: Definition) -> bool:
    template = definition.template
    return bool(template.prefix and template.suffix) and any(slot.type_id for slot in template.pair)
