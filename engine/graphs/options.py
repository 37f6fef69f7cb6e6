"""The options that graph models take. `joinfit.graph.settings` supplies the other defaults."""

from joinfit.engine.options import Option

_SAMPLERS = ("skipgram_walk", "induced_walk", "p_sampling", "uniform_edge", "node2vec")

GRAPH_OPTIONS = (
    # The graph.
    Option("weight", "text"),
    Option("directed", "bool", False),
    Option("bipartite", "bool"),
    Option("largest_component", "bool", False),
    # Sampling.
    Option("preset", "text", choices=("paper",)),
    Option("sampler", "python", choices=_SAMPLERS),
    Option("walk_length", "int", at_least=2, at_most=10_000),
    Option("window", "int", at_least=1, at_most=100),
    Option("p", "float", at_least=1e-6, at_most=1e6),
    Option("q", "float", at_least=1e-6, at_most=1e6),
    Option("sample_edges", "int", at_least=1, at_most=1_000_000),
    Option("edge_weight", "float", at_least=1e-6, at_most=1e6),
    Option("negatives", "text", choices=("unigram", "induced")),
    Option("negative_samples", "int", at_least=1, at_most=1_000),
    Option("unigram", "text", choices=("degree", "inclusion")),
    Option("unigram_power", "float", at_least=0, at_most=2),
    Option("check_negatives", "bool"),
    # Optimisation.
    Option("dim", "int", at_least=1, at_most=2_048),
    Option("start_deviation", "float", above=0, at_most=10),
    Option("warm_start", "text"),
    Option("steps", "int", at_least=0, at_most=10**12),
    Option("batch_size", "int", at_least=1, at_most=100_000),
    Option("optimizer", "text", choices=("adagrad", "sgd")),
    Option("learning_rate", "float", above=0),
    Option("schedule", "text", choices=("linear", "constant")),
    # Resources.
    Option("device", "text", "auto"),
    Option("distributed", "bool", True),
    Option("threads", "int", at_least=1, at_most=256),
    Option("checkpoint", "text"),
    Option("checkpoint_interval", "seconds", at_least=0),
)

VERTEX_OPTIONS = (
    *GRAPH_OPTIONS,
    Option("start", "text", choices=("spectral", "random")),
    Option("dense_learning_rate", "float", above=0),
)

LINK_OPTIONS = (
    Option("eval_fraction", "float", 0.0, at_least=0, below=1),
    Option("recall_k", "int", 10, at_least=1),
)
