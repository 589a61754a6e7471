# Pairs for a reward model: each side in the model's chat template. With `layout: records` they are for DPO.
input: {path: data/preferences.jsonl, prompt: prompt, chosen: chosen, rejected: rejected}
clean: {duplicates: near, max_tokens: 512}
tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
output: {path: ../out/preferences}
