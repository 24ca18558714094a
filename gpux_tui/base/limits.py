"""The limits that docs/limits.md states. Input past one is refused before it is worked on."""

CONFIG_BYTES = 2 * 2**20
CONFIG_DEPTH = 64
CONFIG_VALUES = 100_000  # with aliases expanded
DIAGNOSTICS = 500  # of each severity
SETTINGS_BYTES = 16 * 2**20  # a config.json, or another such file beside a model
ROW_BYTES = 16 * 2**20  # one row of a data file
JSON_BYTES = 512 * 2**20
JSON_DEPTH = 64
JSON_VALUES = 32_000_000  # Parsed, each takes about 50 bytes.
JSON_LISTS = 4_000_000  # This counts objects too, and each takes about 100 bytes.
GENERATED_BYTES = 4 * 2**30  # all the inputs of one run
IMAGE_PIXELS = 150_000_000
GRAPH_DEPTH = 32  # bodies inside bodies
SWEEP_SHAPES = 64
THREADS = 1024
STREAMS = 256
STOPS = 16  # of one generation
STOP_CHARACTERS = 256
LIST_ITEMS = 10_000  # of one request to a server
MESSAGES = 4096  # of one conversation
GENERATIONS = 64  # that a server runs at once
TEMPLATE_SECONDS = 2.0
LOAD_RATE = 100_000.0  # requests a second, of a load test
LOAD_REQUESTS = 1_000_000  # of one of its steps
LOAD_TEST_SECONDS = 3600.0
LOAD_SECONDS = 3600.0  # a TensorRT build can take a good part of this
