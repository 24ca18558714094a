"""The limits that docs/limits.md states. Input past one is refused before it is worked on."""

# gpux.yml
CONFIG_BYTES = 2 * 2**20
CONFIG_DEPTH = 64
CONFIG_VALUES = 100_000  # with aliases expanded
DIAGNOSTICS = 500  # for each severity

# The user's own task
TASK_MODULE_BYTES = 2 * 2**20  # the task file, or one module beside it
TASK_MODULES = 500

# A model, and the files beside it
SETTINGS_BYTES = 16 * 2**20  # a config.json, or a file like it
METADATA_CHARACTERS = 2**18  # one Python literal in a model's metadata
TOKENIZER_BYTES = 256 * 2**20
LAYER_BYTES = 512 * 2**20  # the weights of a layer that follows the pooling
GRAPH_DEPTH = 32  # subgraphs inside subgraphs

# Inputs and data
ROW_BYTES = 16 * 2**20  # one row of a data file
PACKED_ROW_BYTES = 256 * 2**20  # one row of Parquet or .npz, which may hold images or tensors
WORKBOOK_BYTES = 2**30  # an .xlsx file, unpacked
WORKBOOK_RATIO = 200  # Real sheets unpack to about 10 times their size, and a zip bomb to 1,000.
SENTENCE_BYTES = 2 * 2**20  # the lines of one sentence in CoNLL's columns
WINDOWED_CHARACTERS = 1_000_000  # one text that is read whole, in windows
JSON_BYTES = 512 * 2**20
JSON_DEPTH = 64
JSON_VALUES = 32_000_000  # Each takes about 50 bytes once it is parsed.
JSON_LISTS = 4_000_000  # This counts objects too, and each takes about 100 bytes.
GENERATED_BYTES = 4 * 2**30  # all the random inputs of one run
IMAGE_PIXELS = 150_000_000
IMAGE_SIDE = 2**14  # after resizing
DETECTIONS = 10_000  # in one image
HOUR_SECONDS = 3600
AUDIO_SECONDS = 24 * HOUR_SECONDS  # one recording
UPLOADED_AUDIO_SECONDS = 4 * HOUR_SECONDS  # one that a client sends
SPEECH_PROMPT_CHARACTERS = 4096  # Only the last ones of a longer prompt could count.

# Loading and running a model
LOAD_SECONDS = 3600.0  # A TensorRT build can take a good part of this.
SWEEP_SHAPES = 64
THREADS = 1024
STREAMS = 256

# Text generation
STOPS = 16  # stop sequences in one generation
STOP_CHARACTERS = 256
MESSAGES = 4096  # in one conversation
TEMPLATE_SECONDS = 2.0
TEMPLATE_CHARACTERS = 2**24  # held in memory at one time while a template renders
TEMPLATE_TOKENS = 30_000  # in a template's source, which takes far more memory to compile

# The server
LIST_ITEMS = 10_000  # in one request
GENERATIONS = 64  # running at once

# Load tests
LOAD_RATE = 100_000.0  # requests a second
LOAD_REQUESTS = 1_000_000  # in one step
LOAD_TEST_SECONDS = 3600.0
