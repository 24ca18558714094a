# What the README and docs/ of release 0.2.0 (commit 5d751e8) show to other programs.
# A later release may add to it, so nothing here is ever edited to make a test pass.
#
# A list of names is written as words. Under `keys`, the names are those of JSON keys, grouped by
# the object that has them: `.` is the whole answer, and `[]` is any item of a list. `key=value`
# also gives the key's value. Commands and servers run on the projects in stored_by_0_2.

# Each command's flags. An option takes a value, and a switch takes none.
flags:
  open:
    options: --pane
    switches: --verbose
  providers:
    switches: --refresh --json --verbose
  init:
    switches: --force --json --verbose
  validate:
    options: --config --provider
    switches: --cases --fix --fill --json --verbose
  schema:
    switches: --verbose
  inspect:
    options: --model --config --dim --find
    switches: --nodes --weights --json --verbose
  bench:
    options: --target --dim --prompt-tokens --new-tokens --input --data --column --limit --runs
      --warmup --budget --goal --output --config -t -i -o
    switches: --write --trust --json --verbose
  history:
    options: --show --limit
    switches: --json --verbose
  compare:
    options: --fail-slower --goal
    switches: --json --verbose
  profile:
    options: --target --dim --input --trace --top --config -t
    switches: --sensitivity --json --verbose
  why:
    options: --target --dim --input --config -t
    switches: --json --verbose
  extract:
    options: --output --from --to -o
    switches: --json --verbose
  operators:
    switches: --types --no-types --json --verbose
  optimize:
    options: --output --target -t -o
    switches: --json --verbose
  build:
    options: --config --provider --input
    switches: --optimize --cases --no-optimize --no-cases --json --verbose
  record:
    options: --input --name --dim --config -i
    switches: --json --verbose
  run:
    options: --input --file --text --pair --output --config --provider --runs --warmup --top -i -f
      -o
    switches: --benchmark --json --verbose
  predict:
    options: --pair --data --column --limit --target --output --top --batch-size --config -t -o
    switches: --json --verbose
  generate:
    options: --target --max-tokens --temperature --top-p --top-k --seed --stop --system --config
      -t
    switches: --raw --json --verbose
  eval:
    options: --data --target --max-drop --min-agreement --max-kl --column --label --labels-are
      --limit --show --budget --config -t
    switches: --trust --json --verbose
  serve:
    options: --port --host --config --provider --workers
    switches: --watch --cases --no-watch --json --verbose
  load:
    options: --data --column --limit --rate --p99 --budget --url --config
    switches: --json --verbose
  export:
    options: --output --to --source --replicas --max-replicas --gpus-per-replica --config -o
    switches: --check --no-check --json --verbose
  tune:
    options: --data --max-drop --min-agreement --max-kl --column --label --labels-are --limit
      --dim --min-cosine --inputs --calibration --budget --goal --env --config
    switches: --fixed --write --json --verbose
  convert:
    options: --output --python --shape --dim --opset --backend -o
    switches: --install --external-data --keep --force --keep-pt2 --int8 --fixed --json --verbose
  pull:
    options: --file --output --revision --python -o
    switches: --choose --list --install --keep-pt2 --json --verbose
  clean:
    switches: --json --verbose
  env add:
    options: --python --package --var --library --cuda --for --ssh --remote-dir
    switches: --install --force --json --verbose
  env list:
    switches: --json --verbose
  env remove:
    switches: --json --verbose

# The keys of gpux.yml, each with its default and its choices where the docs give them.
config:
  format_version: {default: 1}
  name: {}
  version: {default: 1.0.0}
  description: {}
  metadata: {}
  task:
    choices: classify embed score generate
  model: {}
  model.source: {}
  model.format: {default: onnx}
  model.version: {}
  inputs: {}
  inputs.NAME.type:
    choices: float32 float16 bfloat16 float64 int64 int32 int16 int8 uint64 uint32 uint16 uint8
      bool string
  inputs.NAME.shape: {}
  inputs.NAME.description: {}
  inputs.NAME.required: {default: true}
  inputs.NAME.max_length: {}
  outputs: {}
  outputs.NAME.type:
    choices: float32 float16 bfloat16 float64 int64 int32 int16 int8 uint64 uint32 uint16 uint8
      bool string
  outputs.NAME.shape: {}
  outputs.NAME.description: {}
  outputs.NAME.labels: {}
  runtime: {}
  runtime.gpu: {}
  runtime.gpu.backend:
    default: auto
    choices: auto tensorrt trt tensorrt-rtx nvtensorrtrtx cuda rocm migraphx coreml metal directml
      dml dx12 qnn webgpu vulkan openvino cpu torch pytorch executorch
  runtime.gpu.env: {}
  runtime.gpu.device: {}
  runtime.gpu.memory: {}
  runtime.gpu.threads: {}
  runtime.gpu.precision:
    choices: fp32 fp16 bf16 int8 fp8
  runtime.gpu.variant: {}
  runtime.gpu.keep: {}
  runtime.gpu.block: {}
  runtime.gpu.data: {}
  runtime.gpu.model: {}
  runtime.gpu.optimize:
    choices: all extended basic none
  runtime.gpu.spin: {}
  runtime.gpu.cuda_graph: {}
  runtime.gpu.io:
    choices: host device
  runtime.gpu.streams: {}
  runtime.gpu.options: {}
  runtime.tensorrt: {}
  runtime.tensorrt.min_shapes: {}
  runtime.tensorrt.opt_shapes: {}
  runtime.tensorrt.max_shapes: {}
  runtime.tensorrt.workspace: {}
  runtime.tensorrt.dla_core: {}
  runtime.batch_size: {default: 1}
  runtime.timeout: {default: 30}
  runtime.enable_profiling: {default: false}
  runtime.cache: {default: true}
  runtime.fixed_dims: {}
  runtime.calibration: {}
  serving: {}
  serving.host: {default: 127.0.0.1}
  serving.port: {default: 8080}
  serving.batch_size: {default: 1}
  serving.batching:
    default: trial
    choices: trial equal padded
  serving.batch_tokens: {}
  serving.max_wait_ms: {default: 2}
  serving.timeout: {default: 5}
  serving.max_workers: {default: 1}
  serving.devices: {}
  serving.max_queue: {default: 256}
  serving.max_body: {default: 64MB}
  serving.cache_memory: {default: 1GB}
  serving.require_token: {default: false}
  preprocessing: {}
  preprocessing.tokenizer: {}
  preprocessing.max_length: {}
  preprocessing.padding: {default: false}
  preprocessing.resize: {}
  preprocessing.resample:
    default: bilinear
    choices: nearest lanczos bilinear bicubic box hamming
  preprocessing.letterbox: {default: false}
  preprocessing.normalize:
    default: unit
    choices: imagenet clip unit symmetric none
  preprocessing.custom: {}
  preprocessing.custom.mean: {}
  preprocessing.custom.std: {}
  preprocessing.custom.crop: {}
  preprocessing.custom.shortest_edge: {}
  preprocessing.custom.longest_edge: {}
  preprocessing.custom.rescale: {}
  preprocessing.custom.channel_order:
    default: rgb
    choices: rgb bgr
  postprocessing: {}
  postprocessing.output: {}
  postprocessing.activation:
    choices: softmax sigmoid none
  postprocessing.pooling:
    default: mean
    choices: mean cls max last
  postprocessing.normalize: {default: false}
  generation: {}
  generation.max_tokens: {default: 512}
  generation.temperature: {default: 0}
  generation.top_p: {default: 1}
  generation.top_k: {default: 0}
  generation.seed: {}
  generation.stop: {}
  generation.system: {}
  generation.chat_template: {}
  generation.context: {}
  generation.end_tokens: {}
  evaluation: {}
  evaluation.data: {}
  evaluation.columns: {}
  evaluation.labels: {}
  evaluation.labels_are:
    choices: names numbers
  evaluation.max_drop: {}
  evaluation.min_agreement: {}
  evaluation.max_kl: {}
  evaluation.limit: {}
  tolerance: {}
  tolerance.rtol: {}
  tolerance.atol: {}
  tolerance.min_cosine: {}
  benchmark: {}
  benchmark.targets: {}
  benchmark.dims: {}
  benchmark.input: {}
  benchmark.data: {}
  benchmark.budget: {default: 3}
  benchmark.runs: {}
  benchmark.warmup: {}
  benchmark.goal:
    default: latency
    choices: latency throughput
  benchmark.on_reload: {default: true}
  tuning: {}
  tuning.inputs: {}
  tuning.budget: {default: 90}

# What `gpux validate` says when these lines follow a name and the source of a model that takes
# x and gives y, both float32[batch, 4]. A `file` is the whole config.
diagnostics:
  accepted forms:
    lines: |
      version: 1.10
      metadata: {shared: &shared {memory: 2 gb}}
      inputs: [{name: x, type: tensor(float), shape: ["?", 4]}]
      outputs: {y: {type: float, shape: [null, 4], labels: [no, yes, 0, a]}}
      runtime: {gpu: {<<: *shared, backend: CPUExecutionProvider}}
      serving: {max_body: 512MiB}
      tolerance:
  the short form of an input: {lines: "inputs: {x: float32}"}
  syntax: {lines: "runtime: [", gives: error syntax}
  tab: {lines: "runtime:\n\ttimeout: 1", gives: error tab}
  duplicate-key: {lines: "name: again", gives: error duplicate-key}
  missing-key: {file: "name: demo", gives: error missing-key}
  type: {lines: "serving: {port: many}", gives: error type}
  range: {lines: "serving: {port: 70000}", gives: error range}
  bad-value: {lines: "runtime: {gpu: {memory: much}}", gives: error bad-value}
  unknown-value: {lines: "benchmark: {goal: fame}", gives: error unknown-value}
  unknown-key: {lines: "servng: {port: 1}", gives: warning unknown-key}
  unknown-key of preprocessing: {lines: "preprocessing: {resze: 1}", gives: warning unknown-key}
  runs-code: {lines: "benchmark: {targets: [torch]}", gives: info runs-code}
  no-effect: {lines: "runtime: {gpu: {backend: cpu, memory: 1GB}}", gives: info no-effect}
  model-missing: {file: "{name: demo, model: {source: gone.onnx}}", gives: error model-missing}
  model-unreadable: {file: "{name: demo, model: {source: gpux.yml}}", gives: error model-unreadable}
  unknown-input: {lines: "inputs: {z: float32}", gives: error unknown-input}
  unknown-output: {lines: "outputs: {z: float32}", gives: error unknown-output}
  unknown-dimension: {lines: "benchmark: {dims: {depth: 2}}", gives: error unknown-dimension}
  dtype: {lines: "inputs: {x: int64}", gives: error dtype}
  rank: {lines: "inputs: {x: {shape: [1, 4, 4]}}", gives: error rank}
  dimension: {lines: "inputs: {x: {shape: [-1, 5]}}", gives: error dimension}
  labels: {lines: "outputs: {y: {labels: [a, b]}}", gives: error labels}
  profile: {lines: "runtime: {tensorrt: {min_shapes: {x: [1, 4]}}}", gives: error profile}
  task: {lines: "task: generate", gives: error task}
  file-missing: {lines: "tuning: {inputs: gone}", gives: warning file-missing}
  not-ready: {lines: "runtime: {gpu: {env: gone}}", gives: warning not-ready}
  unknown-option:
    lines: "runtime: {gpu: {backend: cpu, options: {colour: 1}}}"
    gives: warning unknown-option
  threads: {lines: "runtime: {gpu: {threads: 1024}}", gives: warning threads}

# The commands under `before` must succeed. The one under `run` exits with `status`, or with 0.
commands:
  wrong usage: {run: bench --no-such-flag, status: 2}
  a wrong project name: {run: inspect nowhere, status: 1}
  providers: {run: providers --refresh --json}
  init: {before: [init shared/b.onnx], run: validate, files: gpux.yml}
  inspect:
    run: inspect shared --dim batch=8 --dim x.0=8 --find MatMul --weights --json
    keys: {.: weights optional_inputs}
  inspect a sample: {run: inspect digits --nodes --dim image=2x1x8x8}
  inspect a language model: {run: inspect generate --json, keys: {.: cache_bytes_per_token}}
  extract: {run: extract tuned --from h --to k --to m -o part.onnx --json, files: part.onnx}
  operators: {run: operators shared --no-types --json}
  optimize: {run: optimize shared/model.onnx -t cpu -o optimized.onnx --json, files: optimized.onnx}
  clean: {run: clean}
  env:
    slow: true
    before:
      - env add mine --python <PYTHON> --var A=1 --var B=2
      - env list
      - run shared --provider cpu@mine -f row.json
    run: env remove mine
  run:
    run: >-
      run shared -i '{"x": [[1, 2, 3, 4]]}'
    keys: {.: "y[][]=8.0"}
  run with a missing value:
    run: >-
      run shared -i '{"x": [[1, null, 3, 4]]}'
    keys: {.: "y[][]=null"}
  run on a pair: {run: run score --text good --pair "very odd", keys: {.: "logits[][]=3.0"}}
  run on an image: {run: run image -f image/example.png -o answer.npz, files: answer.npz}
  run --benchmark:
    run: run shared -f row.json --benchmark --runs 3 --warmup 1 --json
    keys:
      .: &timings mean_time_ms std_time_ms min_time_ms max_time_ms median_time_ms p95_time_ms
        p99_time_ms throughput_fps
  record and build:
    before: [record image -i image/example.png --name seven]
    run: build image
    files: image/gpux-cases/seven.json image/.gpux/builds image/.gpux/model_info.json
      image/.gpux/provider_info.json
  classify:
    run: predict classify "A good film." "Two bad hours." --top 2 --json
    keys:
      .: count=2 failed=0 cut=0 target
      predictions[]: label=POS label=NEG score top
  classify a file:
    run: predict classify --data classify/reviews.csv --column text=sentence --limit 3 --json
    keys: {"predictions[]": line input.sentence label score}
  classify a bad row:
    run: predict tuned --data bad_row.csv --json
    status: 1
    keys: {.: failed=1, "predictions[]": label error}
  embed: {run: predict embed "good film" --json, keys: {"predictions[]": embedding}}
  predict despite an unknown key: {run: predict embed/misspelt.yml "good film"}
  embed a pair:
    run: predict embed "good film" --pair "odd film" --json
    keys: {"predictions[]": embedding embedding_pair score}
  embed into a file:
    run: predict embed --data embed/pairs.csv --column text_pair= --batch-size 4 -o vectors.npy
    files: vectors.npy
  score:
    run: predict score good --pair film --pair "odd film" --json
    keys: {.: count=2, "predictions[]": score}
  generate:
    run: generate generate Hello -t cpu --max-tokens 3 --temperature 0.5 --top-k 5 --top-p 0.9
      --seed 1 --stop ONE --stop TWO --system Listen --json
    keys:
      .: text token_ids ttft_ms tokens_per_second finish_reason=length prompt_tokens seed=1 target
  bench:
    slow: true
    run: bench shared -t cpu -t cpu:threads=1,spin=false,optimize=basic,streams=2,memory=2GB
      -t cpu:model=small.onnx --dim batch=1,2 --runs 3 --warmup 0 -o race.csv --json
    files: race.csv
    keys:
      .: format_version=1 id created project model conditions sample=null winner winners
        stopped=null warnings[].code=too-little warnings[].code=no-cap
      targets[]: target dims.batch=2 status error error_node incomplete=false provider env=default
        runtime options model_hash host=null hardware machine ran_on median_ms p95_ms=null
        p99_ms=null mean_ms runs throughput items_per_s speedup interval verdict=baseline
        verdict=null load_ms first_run_ms peak_memory_bytes device placement node_share cpu_nodes
      targets[].parity: status=reference status=match status=differ compared arithmetic
  bench with a failed target:
    slow: true
    run: bench shared -t cpu -t cpu:model=gone.onnx --runs 3 --warmup 0 --json
    status: 1
    keys: {"targets[]": status=failed error}
  bench on data:
    slow: true
    run: bench score --data score/pairs.csv -t cpu --runs 3 --warmup 0 --json
    keys: {.: sample, "targets[].parity.grade": value drop agreement passes}
  bench a tuned config:
    slow: true
    run: bench tuned --runs 3 --warmup 0 --json
    keys: {"warnings[]": code=not-raced}
  bench a language model:
    slow: true
    run: bench generate -t cpu --prompt-tokens 8,16 --new-tokens 4 --runs 3 --warmup 0 --json
    keys:
      targets[]: ttft_ms prompt_tokens_per_second tokens_per_second between_tokens_p50_ms
        between_tokens_p95_ms between_tokens_p99_ms parity.grade.kl peak_memory_bytes
  history and compare:
    slow: true
    before:
      - bench shared -t cpu --runs 3 --warmup 0 -o baseline.json
      - history shared --limit 50
      - compare baseline.json last --fail-slower 5 --goal throughput
    run: history --show last --json
    keys: {"targets[]": "log processes[].warmup_ns processes[].slices[].samples_ns"}
  profile: {slow: true, run: profile shared -t cpu --top 5 --trace trace.json, files: trace.json}
  profile --sensitivity:
    slow: true
    run: profile tuned --sensitivity -t cpu:variant=int8 --json
    keys: {"layers[]": names op weights precision sensitivity}
  why:
    slow: true
    run: why shared -t cpu:model=small.onnx --json
    keys:
      .: target parity.status=differ
      divergence: node op index seen_at tensor parity error_before error is_jump fused_with constant
      divergence.growth[]: node op error
  why, with no difference: {slow: true, run: why shared -t cpu --json, keys: {.: divergence=null}}
  eval:
    slow: true
    run: eval tuned -t cpu -t cpu:variant=int8 --max-drop 0.5% --min-agreement 99% --max-kl 0.01
      --budget 0.1 --json
    status: 1
    keys:
      .: metric=accuracy reference reference_interval count=80 labelled=80 skipped=0 cut=0 limits
        notes
      targets[]: target status error provider value drop drop_interval agreement
        agreement_interval changed kl passes=true passes=false sure reason median_ms speedup verdict
      changes[]: line input label reference answers.cpu:variant=int8
  eval of scores: {slow: true, run: eval score --budget 0.1 --json, keys: {.: metric=spearman}}
  eval of a language model:
    slow: true
    run: eval generate --data generate/story.txt --limit 2 -t cpu --budget 0.1 --json
    keys: {.: count, "targets[]": kl kl_interval kl_p99 agreement value drop}
  tune:
    slow: true
    run: tune tuned/model.onnx --min-cosine 0.98 --goal size --budget 1 --json
    keys: {.: best candidates limits rows present keeps_present speedup_over_present}
  tune on data:
    slow: true
    run: tune tuned --data tuned/data.csv --max-drop 1% --goal size --budget 20 --write --json
    keys:
      .: limits rows.given=80 rows.search=40 rows.held_out=40 present keeps_present
        speedup_over_present batchable settings notes
      candidates[]: target status reason speedup interval verdict median_ms size_bytes cosine
        repair reused grade.value confirmation drop agreement kl
  load:
    slow: true
    run: load classify --rate 20 --budget 1 --json
    keys:
      .: max_rate=null limited_by lone_ms
      steps[]: rate achieved p50_ms p99_ms max_ms requests seconds holds errors errors_by_status
        first_error generator_limit
  export:
    slow: true
    run: export classify -o shipped --source git+https://example.invalid/gpux-tui@v1 --json
    keys: {.: folder to target files commands not_carried}
    files: shipped/model.onnx shipped/gpux.yml shipped/tokenizer.json shipped/gpux-cases
      shipped/REPORT.md shipped/Dockerfile
  export for Triton:
    slow: true
    run: export classify -o models --to triton --no-check
    files: models/classify/config.pbtxt
  export for Ray:
    slow: true
    run: export classify -o cluster --to ray --replicas 2 --max-replicas 4 --no-check
    files: cluster/serve.yaml cluster/model.onnx
  export for Ray with a share of a GPU:
    slow: true
    run: export classify -o cluster --to ray --gpus-per-replica 0.5 --no-check
    files: cluster/serve.yaml
  export a quantized model that has no data:
    slow: true
    run: export tuned/quantized.yml -o shipped
    files: shipped/model.onnx

pull:
  .: name folder file=model.onnx task exported=false checks
convert:
  .: source format framework python output external_data size_bytes opset task program lowering
    inputs
  checks[]: dims status reason max_abs_error cosine

# The requests go in order to one server. Each gets `status`, or 200, and its text has `words`.
servers:
  tensors:
    project: shared
    requests:
      - {send: POST /predict, json: {x: [[1, 2, 3, 4]]}, keys: {.: "y[][]=8.0"}}
      - {send: POST /predict, json: {x: [[1]]}, status: 400, keys: {.: detail}}
      - {send: POST /classify, json: {text: good}, status: 404, keys: {.: detail}}
      - {send: GET /health, keys: {.: status=healthy model=shared}}
      - {send: GET /info, keys: {.: optional_inputs}}
      - {send: GET /metrics, keys: {.: pads problem p99_ms=null}}
      - send: GET /metrics/prometheus
        words: &metrics gpux_requests_total gpux_request_seconds gpux_batch_rows gpux_queue_depth
          gpux_generated_tokens_total
      - {send: GET /metrics, headers: {Accept: application/openmetrics-text}, words: *metrics}
      - send: GET /metrics/requests?after=0
        keys: {"requests[]": number time method=POST path=/predict status=200 ms}
      - {send: GET /docs}
      - {send: GET /openapi.json, keys: {.: openapi paths./predict}}
      - {send: GET /v1/models, keys: {"data[]": id route=/predict reads_text=false}}
      - {send: GET /v2, keys: {.: "name version extensions[]=binary_tensor_data"}}
      - {send: GET /v2/health/live}
      - {send: GET /v2/health/ready}
      - {send: GET /v2/models/shared, keys: &metadata {.: name platform inputs outputs}}
      - {send: GET /v2/models/shared/ready}
      - {send: GET /v2/models/shared/config}
      - send: POST /v2/models/shared/infer
        json: &tensors
          id: first
          inputs: [{name: x, shape: [1, 4], datatype: FP32, data: [1, 2, 3, 4]}]
          parameters: {unknown: 1}
        keys: &outputs
          .: id=first model_name=shared
          outputs[]: name=y shape datatype=FP32 data[]=8.0
      - {send: GET /v2/models/shared/versions/1, keys: *metadata}
      - {send: GET /v2/models/shared/versions/1/ready}
      - {send: GET /v2/models/shared/versions/1/config}
      - {send: POST /v2/models/shared/versions/1/infer, json: *tensors, keys: *outputs}
      - {send: POST /v2/models/shared/infer, json: {inputs: []}, status: 400, keys: {.: error}}
  texts:
    slow: true
    project: classify
    requests:
      - {send: POST /predict, json: {text: good film}, keys: {.: logits}}
      - send: POST /classify
        json: {text: [A good film., Bad.], top: 2}
        keys: {"predictions[]": label=POS label=NEG score top}
      - send: POST /classify
        json: {text: film, text_pair: good}
        keys: {"predictions[]": label=POS}
      - {send: GET /v1/models, keys: {"data[]": route=/classify reads_text=true}}
  images:
    slow: true
    project: image
    requests:
      - {send: "POST /classify?top=2", body: image/example.png, keys: {"predictions[]": label top}}
      - {send: POST /classify, form: image/example.png, keys: {"predictions[]": label score}}
  rows:
    slow: true
    project: tuned
    requests:
      - send: POST /classify
        json: {x: [[1, 2, 3, 4, 5, 6, 7, 8]]}
        keys: {"predictions[]": label score}
  embeddings:
    slow: true
    project: embed
    requests:
      - send: POST /v1/embeddings
        json: {input: A sentence., model: any, encoding_format: float}
        keys: {.: usage.prompt_tokens usage.total_tokens, "data[]": "index=0 embedding[]"}
      - send: POST /v1/embeddings
        json: {input: [good, bad], encoding_format: base64, dimensions: 8}
        keys: {"data[]": index=1 embedding}
      - {send: POST /v1/embeddings, json: {input: [4, 5]}, status: 400, keys: {.: error.message}}
      - {send: POST /v1/embeddings, json: {input: good, dimensions: 3}, status: 400}
  reranking:
    slow: true
    project: score
    requests:
      - send: POST /rerank
        json: &query
          {query: good, documents: [bad, odd film], top_n: 1, return_documents: true, model: any}
        keys: &ranking {"results[]": index=1 relevance_score document}
      - {send: POST /v1/rerank, json: *query, keys: *ranking}
      - {send: POST /v2/rerank, json: *query, keys: *ranking}
      - {send: POST /rerank, json: {<<: *query, max_tokens_per_doc: 1}, status: 400}
      - {send: POST /rerank, json: {<<: *query, rank_fields: [title]}, status: 400}
  reranking by the model's own score:
    slow: true
    project: score/logits.yml
    requests:
      - {send: POST /rerank, json: *query, keys: {"results[]": relevance_score=3.0}}
  generation:
    slow: true
    project: generate
    requests:
      - send: POST /v1/chat/completions
        json: &chat
          model: any
          messages: [{role: user, content: Hello}]
          max_completion_tokens: 3
          temperature: 0
          top_p: 0.9
          top_k: 5
          seed: 1
          stop: [ONE]
        keys:
          choices[]: message.content finish_reason=length
          usage: completion_tokens=3 prompt_tokens_details.cached_tokens
      - send: POST /v1/chat/completions
        json: {<<: *chat, stream: true, stream_options: {include_usage: true}}
        words: delta completion_tokens [DONE]
      - {send: POST /v1/chat/completions, json: {<<: *chat, n: 2}, status: 400, keys: {error: param=n}}
      - send: POST /v1/completions
        json: {model: any, prompt: Hello, max_tokens: 3}
        keys: {"choices[]": text finish_reason}
      - {send: GET /metrics, keys: {.: tokens_per_s generations cache_bytes}}

python:
  names: ExecutionProvider GPUXRuntime GpuxError Graph Model ModelInfo Node Tensor Value read_model
  attributes:
    Model: graph inputs optional_inputs outputs opset ir_version metadata node_count parameters ops
      functions files size_bytes with_dims
    Graph: nodes inputs outputs initializers values walk
    Node: name label op_type domain inputs outputs producers users attributes metadata bodies
      function
    Value: name dtype shape producer users tensor
    Tensor: dtype shape size_bytes statistics numpy
    ModelInfo: inputs outputs to_dict
    # The docs show this class as GPUX's, which has these members.
    ExecutionProvider: TENSORRT CUDA ROCM COREML DIRECTML OPENVINO CPU
  benchmark: {.: *timings}
  provider_info: {.: name=CPUExecutionProvider config target env=default runtime}
