"""Who runs a case. A name is one of our backends, or a baseline with an optional `-compiled`."""

from trustgtn_fast.ops import backends

OURS = "cpu", "triton", "cuda"
YARDSTICK = "yardstick"  # does less than the operator, so it is neither checked nor a baseline


def ours(device: str) -> list[str]:
    if device == "cpu":
        return ["cpu"]
    return ["triton", "cuda"] if backends.works("cuda") else ["triton"]


def default(device: str) -> list[str]:
    """For work that has no choice of backend."""
    return ours(device)[-1:]


def eager(device: str) -> list[str]:
    # On a GPU, `embedding_bag` gives a whole row to one warp, which is hopeless on hubs.
    return ["csr", "bag", "gather"] if device == "cpu" else ["csr", "gather"]


def compiled(device: str) -> list[str]:
    methods = eager(device) + ["table"] * (device == "cuda")
    return [f"{name}-compiled" for name in methods]


def is_compiled(contender: str) -> bool:
    return contender.endswith("-compiled")


def is_baseline(contender: str) -> bool:
    return contender not in (*OURS, YARDSTICK)


def method(contender: str) -> str:
    return contender.removesuffix("-compiled")
