"""The routes that take inputs, for the server and for its clients."""

PREDICT = "/predict"
CLASSIFY, EMBEDDINGS, RERANK = "/classify", "/v1/embeddings", "/rerank"
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
REQUEST_LOG = "/metrics/requests"
_OF_TASK = {"classify": CLASSIFY, "embed": EMBEDDINGS, "score": RERANK, "generate": COMPLETIONS}


def of_task(task: str | None, chats: bool) -> str:
    return CHAT if chats else _OF_TASK.get(task or "", PREDICT)
