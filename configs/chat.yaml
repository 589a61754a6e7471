# Fine-tuning on conversations: the model's own chat template, the loss on its answers, and whole conversations packed.
input: {path: data/chats.jsonl, messages: messages}
tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
layout: {kind: packed, length: 256}
output: {path: ../out/chat}
