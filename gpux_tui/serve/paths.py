"""The routes that have a format of their own, for the server and for its clients."""

PREDICT = "/predict"
TASK = "/task"
EMBEDDINGS = "/v1/embeddings"
RERANK = "/rerank"
CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
TRANSCRIPTIONS = "/v1/audio/transcriptions"
REQUEST_LOG = "/metrics/requests"


def gives_predictions(route: str) -> bool:
    """Return whether a task's route takes any item and gives `predictions[]`, as most do."""
    return route not in (PREDICT, TASK, EMBEDDINGS, RERANK, CHAT, COMPLETIONS, TRANSCRIPTIONS)
