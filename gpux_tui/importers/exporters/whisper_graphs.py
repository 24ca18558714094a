"""Writing Whisper as an encoder, and a decoder with a key-value cache.

The graphs are written by hand, since a step of the decoder is short enough for every spare node
to count. The encoder also computes the keys and values of the decoder's cross-attention. It gives
the keys transposed, so that the decoder multiplies by them as they are.
"""

from typing import Any

import numpy as np
from onnx import TensorProto

from .graph_writer import GraphWriter, array_of
from .source_model import Shape

_BATCH = "batch_size"
_NEW_LENGTH = "sequence_length"
_PAST_LENGTH = "past_sequence_length"
_TOTAL_LENGTH = "total_sequence_length"
_BY_HEAD = [0, 2, 1, 3]  # This gives [batch, heads, positions, head size].
_TRANSPOSED = [0, 2, 3, 1]  # This gives [batch, heads, head size, positions].
# It is added to the score of a hidden token. Unlike the lowest float, it is safe in float16.
_HIDDEN_SCORE = -10_000


def _weights(layer: Any) -> tuple[np.ndarray, np.ndarray | None]:
    if layer.bias is None:
        return array_of(layer.weight), None
    return array_of(layer.weight), array_of(layer.bias)


def _query_weights(attention: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight and the bias of the query, with the scale of the scores in them."""
    scale = np.float32(attention.scaling)
    return array_of(attention.q_proj.weight) * scale, array_of(attention.q_proj.bias) * scale


def _cross_shapes(network: Any) -> dict[str, Shape]:
    """Return the shapes of the keys and the values that the encoder gives to the decoder."""
    config = network.config
    heads = config.decoder_attention_heads
    head_size = config.d_model // heads
    return {
        "key": [_BATCH, heads, head_size, config.max_source_positions],
        "value": [_BATCH, heads, config.max_source_positions, head_size],
    }


def _split_heads(
    graph: GraphWriter, scope: str, value: str, attention: Any, order: list[int], output: str = ""
) -> str:
    heads = graph.integers(0, 0, attention.num_heads, attention.head_dim)
    by_token = graph.node(scope, "Reshape", value, heads)
    return graph.node(scope, "Transpose", by_token, perm=order, output=output)


def _query(graph: GraphWriter, scope: str, hidden: str, attention: Any) -> str:
    query = graph.linear(f"{scope}/q_proj", hidden, *_query_weights(attention))
    return _split_heads(graph, f"{scope}/q_proj", query, attention, _BY_HEAD)


def _keys_and_values(
    graph: GraphWriter, scope: str, hidden: str, attention: Any, outputs: tuple[str, str] = ("", "")
) -> tuple[str, str]:
    """Return the transposed keys, and the values."""
    key = graph.linear(f"{scope}/k_proj", hidden, *_weights(attention.k_proj))
    key = _split_heads(graph, f"{scope}/k_proj", key, attention, _TRANSPOSED, outputs[0])
    value = graph.linear(f"{scope}/v_proj", hidden, *_weights(attention.v_proj))
    value = _split_heads(graph, f"{scope}/v_proj", value, attention, _BY_HEAD, outputs[1])
    return key, value


def _attend(graph: GraphWriter, scope: str, scores: str, value: str, attention: Any) -> str:
    probabilities = graph.node(scope, "Softmax", scores, axis=-1)
    context = graph.node(f"{scope}/context", "MatMul", probabilities, value)
    by_token = graph.node(f"{scope}/context", "Transpose", context, perm=_BY_HEAD)
    width = graph.integers(0, 0, attention.embed_dim)
    joined = graph.node(f"{scope}/context", "Reshape", by_token, width)
    return graph.linear(f"{scope}/out_proj", joined, *_weights(attention.out_proj))


def _feed_forward(graph: GraphWriter, scope: str, hidden: str, layer: Any) -> str:
    inner = graph.layer_norm(f"{scope}/final_layer_norm", hidden, layer.final_layer_norm)
    inner = graph.linear(f"{scope}/fc1", inner, *_weights(layer.fc1))
    inner = graph.gelu(f"{scope}/activation_fn", inner)
    inner = graph.linear(f"{scope}/fc2", inner, *_weights(layer.fc2))
    return graph.node(scope, "Add", hidden, inner)


def _encoder_layer(graph: GraphWriter, scope: str, hidden: str, layer: Any) -> str:
    normed = graph.layer_norm(f"{scope}/self_attn_layer_norm", hidden, layer.self_attn_layer_norm)
    inner_scope = f"{scope}/self_attn"
    query = _query(graph, inner_scope, normed, layer.self_attn)
    key, value = _keys_and_values(graph, inner_scope, normed, layer.self_attn)
    scores = graph.node(f"{inner_scope}/scores", "MatMul", query, key)
    attended = _attend(graph, inner_scope, scores, value, layer.self_attn)
    return _feed_forward(graph, scope, graph.node(inner_scope, "Add", hidden, attended), layer)


def features_shape(network: Any) -> Shape:
    frames = network.config.max_source_positions * network.model.encoder.conv2.stride[0]
    return [_BATCH, network.config.num_mel_bins, frames]


def write_encoder(graph: GraphWriter, network: Any) -> None:
    encoder = network.model.encoder
    hidden = graph.input("input_features", features_shape(network))
    for name in ("conv1", "conv2"):
        hidden = graph.convolution(f"/encoder/{name}", hidden, getattr(encoder, name))
        hidden = graph.gelu(f"/encoder/{name}/gelu", hidden)
    hidden = graph.node("/encoder", "Transpose", hidden, perm=[0, 2, 1])
    scope = "/encoder/embed_positions"
    positions = graph.parameter(scope, "weight", array_of(encoder.embed_positions.weight))
    hidden = graph.node(scope, "Add", hidden, positions)
    for index, layer in enumerate(encoder.layers):
        hidden = _encoder_layer(graph, f"/encoder/layers.{index}", hidden, layer)
    hidden = graph.layer_norm("/encoder/layer_norm", hidden, encoder.layer_norm)

    shapes = _cross_shapes(network)
    for index, layer in enumerate(network.model.decoder.layers):
        key = f"present.{index}.encoder.key"
        value = f"present.{index}.encoder.value"
        scope = f"/cross_attention/layers.{index}"
        _keys_and_values(graph, scope, hidden, layer.encoder_attn, outputs=(key, value))
        graph.output(key, shapes["key"])
        graph.output(value, shapes["value"])


def _score_bias(graph: GraphWriter, ids: str, mask: str) -> str:
    """Return what hides padding and later tokens, as [batch, 1, new tokens, all tokens]."""
    scope = "/decoder/mask"
    total = graph.node(f"{scope}/total", "Shape", mask, start=1)
    new = graph.node(f"{scope}/new", "Shape", ids, start=1)
    past = graph.node(scope, "Sub", total, new)
    zero = graph.store("first_position", np.array(0, np.int64))
    step = graph.store("position_step", np.array(1, np.int64))
    keys = graph.node(scope, "Range", zero, graph.node(scope, "Squeeze", total), step)
    queries = graph.node(scope, "Slice", keys, past, total)
    queries = graph.node(f"{scope}/new", "Unsqueeze", queries, graph.integers(1))
    is_earlier = graph.node(scope, "LessOrEqual", keys, queries)
    is_token = graph.node(scope, "Cast", mask, to=TensorProto.BOOL)
    is_token = graph.node(scope, "Unsqueeze", is_token, graph.integers(1, 2))
    is_seen = graph.node(scope, "And", is_earlier, is_token)
    hidden_score = graph.scalar("hidden_score", _HIDDEN_SCORE)
    return graph.node(scope, "Where", is_seen, graph.scalar("zero", 0), hidden_score)


def _extend_cache(graph: GraphWriter, index: int, kind: str, new: str, attention: Any) -> str:
    """Append the new tokens' keys or values to those of the past, and return them all."""
    name = f"{index}.decoder.{kind}"
    heads = attention.num_heads
    past = graph.input(f"past_key_values.{name}", [_BATCH, heads, _PAST_LENGTH, attention.head_dim])
    graph.output(f"present.{name}", [_BATCH, heads, _TOTAL_LENGTH, attention.head_dim])
    scope = f"/decoder/layers.{index}/self_attn/{kind}_cache"
    return graph.node(scope, "Concat", past, new, axis=2, output=f"present.{name}")


def _self_attention(graph: GraphWriter, index: int, hidden: str, bias: str, attention: Any) -> str:
    scope = f"/decoder/layers.{index}/self_attn"
    query_weight, query_bias = _query_weights(attention)
    weights = [query_weight, array_of(attention.k_proj.weight), array_of(attention.v_proj.weight)]
    biases = [query_bias, np.zeros_like(query_bias), array_of(attention.v_proj.bias)]
    joint_scope = f"{scope}/qkv_proj"
    joint = graph.linear(joint_scope, hidden, np.concatenate(weights), np.concatenate(biases))
    heads = graph.integers(0, 0, 3 * attention.num_heads, attention.head_dim)
    joint = graph.node(joint_scope, "Reshape", joint, heads)
    joint = graph.node(joint_scope, "Transpose", joint, perm=_BY_HEAD)
    query, key, value = graph.split(joint_scope, joint, [attention.num_heads] * 3, axis=1)

    key = _extend_cache(graph, index, "key", key, attention)
    value = _extend_cache(graph, index, "value", value, attention)
    key = graph.node(f"{scope}/scores", "Transpose", key, perm=[0, 1, 3, 2])
    scores = graph.node(f"{scope}/scores", "MatMul", query, key)
    scores = graph.node(f"{scope}/scores", "Add", scores, bias)
    return _attend(graph, scope, scores, value, attention)


def _decoder_layer(graph: GraphWriter, index: int, hidden: str, bias: str, network: Any) -> str:
    scope = f"/decoder/layers.{index}"
    layer = network.model.decoder.layers[index]
    normed = graph.layer_norm(f"{scope}/self_attn_layer_norm", hidden, layer.self_attn_layer_norm)
    attended = _self_attention(graph, index, normed, bias, layer.self_attn)
    hidden = graph.node(f"{scope}/self_attn", "Add", hidden, attended)

    shapes = _cross_shapes(network)
    key = graph.input(f"past_key_values.{index}.encoder.key", shapes["key"])
    value = graph.input(f"past_key_values.{index}.encoder.value", shapes["value"])
    inner_scope = f"{scope}/encoder_attn"
    normed = graph.layer_norm(f"{inner_scope}_layer_norm", hidden, layer.encoder_attn_layer_norm)
    query = _query(graph, inner_scope, normed, layer.encoder_attn)
    scores = graph.node(f"{inner_scope}/scores", "MatMul", query, key)
    attended = _attend(graph, inner_scope, scores, value, layer.encoder_attn)
    return _feed_forward(graph, scope, graph.node(inner_scope, "Add", hidden, attended), layer)


def _embed(graph: GraphWriter, scope: str, ids: str, embedding: Any) -> str:
    table = graph.parameter(scope, "weight", array_of(embedding.weight))
    return graph.node(scope, "Gather", table, ids)


def _output_weight(graph: GraphWriter, network: Any) -> str:
    weight = array_of(network.proj_out.weight)
    if not np.array_equal(weight, array_of(network.model.decoder.embed_tokens.weight)):
        return graph.parameter("/proj_out", "weight", weight.T)
    # The table is stored once. A session, or a variant, transposes it as the model is loaded.
    table = graph.parameter("/decoder/embed_tokens", "weight", weight)
    return graph.node("/proj_out", "Transpose", table, perm=[1, 0])


def write_decoder(graph: GraphWriter, network: Any) -> None:
    decoder = network.model.decoder
    ids = graph.input("input_ids", [_BATCH, _NEW_LENGTH], TensorProto.INT64)
    mask = graph.input("attention_mask", [_BATCH, _TOTAL_LENGTH], TensorProto.INT64)
    position_ids = graph.input("position_ids", [_BATCH, _NEW_LENGTH], TensorProto.INT64)
    graph.output("logits", [_BATCH, _NEW_LENGTH, network.config.vocab_size])

    tokens = _embed(graph, "/decoder/embed_tokens", ids, decoder.embed_tokens)
    positions = _embed(graph, "/decoder/embed_positions", position_ids, decoder.embed_positions)
    hidden = graph.node("/decoder", "Add", tokens, positions)
    bias = _score_bias(graph, ids, mask)
    for index in range(len(decoder.layers)):
        hidden = _decoder_layer(graph, index, hidden, bias, network)
    hidden = graph.layer_norm("/decoder/layer_norm", hidden, decoder.layer_norm)
    graph.node("/proj_out", "MatMul", hidden, _output_weight(graph, network), output="logits")
