"""Jobs that are slow from their first step, and healthy ones: what is wrong with each, where, and what mends it.

Settings in capitals are environment variables, `cpus` is how many the job may use, and the rest are its options.
"""

from dataclasses import dataclass, field

ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": 2**30, "MALLOC_TRIM_THRESHOLD_": 2**31}
LIBRARIES = {
    "classify.py": ("PIL",),
    "lit.py": ("lightning", "PIL"),
    "finetune.py": ("transformers", "accelerate"),
    "vision.py": ("torchvision",),
    "language.py": ("transformers", "accelerate", "lightning"),
    "jitted.py": ("jax",),
}


@dataclass(frozen=True)
class Case:
    name: str
    script: str
    settings: dict
    # None for a healthy job.
    cause: str | None = None
    # "file: text" of each line that is right to point at, or "file: def name" for all of a function's.
    places: tuple[str, ...] = ()
    # The change that the job's author would make. The values of a finding's fix take its place.
    fix: dict = field(default_factory=dict)
    # By `watch --pid` once it steps, and not under `run`.
    attached: bool = False
    # Its gain is of the whole run, from the start of the process.
    slow_start: bool = False

    @property
    def needs_a_gpu(self):
        return self.name.startswith("gpu_")

    @property
    def imports(self):
        if library := self.settings.get("library"):
            return (library,)
        return ("torch", "tqdm", *LIBRARIES.get(self.script, ()))


def case(name, script, cause=None, place=(), fix=None, *, attached=False, slow_start=False, **settings):
    places = (place,) if isinstance(place, str) else place
    return Case(name, f"{script}.py", settings, cause, places, fix or {}, attached, slow_start)


def on_a_gpu(name, *what, **settings):
    return case(f"gpu_{name}", *what, **{"cpus": 16, **settings})


DATA, CODE = "input_starvation", "job_code"
AUGMENT = "photos.py: def augment"
DECODE = "vision.py: def __getitem__"
# fmt: off
_CASES = [
    case("torch_inline_loading", "classify", DATA, AUGMENT, {"workers": 1}, threads=1, side=112),
    case("torch_inline_all_threads", "classify", DATA, AUGMENT, {"workers": 1, "threads": 1}, side=128,
         attached=True),
    case("torch_few_workers", "classify", DATA, AUGMENT, {"workers": 2}, threads=1, workers=1, side=224,
         channels=8),
    case("torch_remote_samples", "classify", DATA, "photos.py: def download", {"workers": 4}, threads=1,
         workers=1, side=32, remote=1, attached=True),
    case("torch_workers_cannot_help", "classify", DATA, AUGMENT, {"side": 64}, threads=1, workers=2, side=288),
    case("torch_workers_restart", "classify", DATA,
         ("classify.py: in loader:", "classify.py: loader = DataLoader(", "photos.py: def read_annotations"),
         {"persistent": 1}, threads=1, workers=1, side=48, examples=960, annotations=400_000),
    case("torch_histograms", "classify", CODE, "classify.py: def write_histograms", {"histogram_every": 100},
         histogram_every=1),
    case("torch_checkpoints", "classify", CODE, "classify.py: def save_state", {"save_every": 200}, threads=1,
         width=1536, save_every=1, attached=True),
    case("torch_posts_metrics", "classify", CODE, "classify.py: def post_metrics", {"post_every": 100},
         threads=1, post_every=1),
    case("torch_collects_garbage", "classify", CODE, "classify.py: gc.collect()", {"collect_every": 1000},
         threads=1, collect_every=5),
    case("torch_python_metric", "classify", CODE, "classify.py: def concordance", {"rank_every": 100}, threads=1,
         rank_every=1, attached=True),
    case("torch_anomaly_mode", "sequences", CODE, ("sequences.py: set_detect_anomaly", "sequences.py: def train",
         "sequences.py: def forward"), {"anomaly": 0}, anomaly=1),
    case("torch_recompiles", "sequences", CODE, ("sequences.py: torch.compile(", "sequences.py: model(batch)"),
         {"dynamic": 1}, compile=1),
    case("torch_allocator", "classify", "memory_allocation", (), ALLOCATOR, size=128, channels=20),
    case("torch_slow_start", "classify", CODE, ("classify.py: def list_shards", "photos.py: def download"),
         {"shards": 0}, threads=1, shards=900, slow_start=True),
    case("torch_pinned", "classify", "cpu_affinity", (), {"cpus": 2}, threads=2, cpus=1, attached=True),
    case("lightning_inline_loading", "lit", DATA, AUGMENT, {"workers": 1}, side=80, attached=True),
    case("lightning_checkpoints", "lit", CODE, ("lit.py: ModelCheckpoint(", "lit.py: trainer.fit("),
         {"save_every": 200}, width=1024, save_every=1),
    case("lightning_runs_a_program", "lit", CODE, "lit.py: def on_train_batch_end", {"usage_every": 100},
         usage_every=1),
    case("trainer_tokenizes", "finetune", DATA, "finetune.py: def tokenize", {"workers": 1}, words=400),
    case("trainer_checkpoints", "finetune", CODE, ("finetune.py: save_steps=", "finetune.py: trainer.train()"),
         {"save_every": 150}, save_every=2, attached=True),
    case("xgboost_python_metric", "boost", CODE, "boost.py: def gini", {"gini": 0}, library="xgboost", gini=1),
    case("lightgbm_threads", "boost", "thread_oversubscription", (), {"threads": 2}, library="lightgbm",
         threads=16),
    case("healthy_torch", "classify", threads=1, workers=1, side=64, eval_every=100, save_every=100),
    case("healthy_torch_all_threads", "classify", histogram_every=100, post_every=50, attached=True, **ALLOCATOR),
    case("healthy_lightning", "lit", workers=1, side=64, **ALLOCATOR),
    case("healthy_trainer", "finetune"),
    case("healthy_xgboost", "boost", library="xgboost", threads=1),
    case("healthy_lightgbm", "boost", library="lightgbm", attached=True),
    on_a_gpu("healthy_resnet", "vision", side=256, workers=8, eval_every=200),
    on_a_gpu("healthy_never_waits", "vision", batch=256, loss_every=1000, attached=True),
    on_a_gpu("healthy_blocking_copy", "vision", batch=256, loss_every=1000, pin=0),
    on_a_gpu("healthy_work_behind_the_gpu", "vision", batch=512, pairs=1400, attached=True),
    on_a_gpu("healthy_lightning", "language", loop="lightning", attached=True),
    on_a_gpu("healthy_trainer", "language", loop="trainer"),
    on_a_gpu("healthy_jax", "jitted"),
    on_a_gpu("inline_loading", "vision", DATA, DECODE, {"workers": 8}, side=512),
    on_a_gpu("few_workers", "vision", DATA, DECODE, {"workers": 12}, side=768, workers=2, attached=True),
    on_a_gpu("small_batches", "vision", "gpu_unused", (), {"batch": 128}, batch=8, attached=True),
    on_a_gpu("checkpoints", "vision", CODE, "vision.py: def save_state", {"save_every": 200}, save_every=10),
    on_a_gpu("empties_its_cache", "vision", CODE, "vision.py: empty_cache()", {"empty_every": 0}, empty_every=1,
             attached=True),
    on_a_gpu("python_metric", "vision", CODE, "vision.py: def count_pairs", {"pairs": 0}, pairs=2000),
    on_a_gpu("copies_gradients", "language", CODE, "language.py: def log_gradients", {"norms_every": 100},
             norms_every=1),
    on_a_gpu("trainer_tokenizes", "language", DATA, "finetune.py: def tokenize", {"workers": 4}, loop="trainer",
             words=600, attached=True),
    on_a_gpu("launch_blocking", "vision", CODE, (), {"CUDA_LAUNCH_BLOCKING": 0}, CUDA_LAUNCH_BLOCKING=1),
    on_a_gpu("left_on_the_cpu", "vision", "gpu_unused", (), {"device": "cuda"}, device="cpu", network="resnet18",
             batch=32, half=0, pin=0, attached=True),
]
# fmt: on
CASES = {each.name: each for each in _CASES}
