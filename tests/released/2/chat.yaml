input: {path: chats, messages: messages}
clean: {duplicates: exact}
tokenizer: {path: bpe, chat_template: chat.jinja}
output: {path: chat, splits: {test: 0.4}}
