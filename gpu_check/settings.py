"""How large and how long everything is, on a GPU and in the CPU mode."""

from dataclasses import dataclass

LOOKUP_ROWS = 8  # Of the table whose model is driven into a fault.


@dataclass(frozen=True)
class Settings:
    device: str
    networks: tuple[str, str, str]  # torchvision's names. The first is also served beside training.
    image_side: int
    max_batch: int
    tolerance: float  # Of the largest value in an answer. A GPU multiplies in TF32.
    trials: int  # In the search for the highest rate.
    trial_s: float
    rounds: int  # Of turns beside training.
    turn_s: float
    trained: str
    training_batch: int
    reloads: int

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"


GPU = Settings(
    device="cuda",
    networks=("resnet50", "densenet121", "mobilenet_v2"),
    image_side=224,
    max_batch=32,
    tolerance=2e-2,
    trials=7,
    trial_s=2.5,
    rounds=4,
    turn_s=3,
    trained="resnet50",
    training_batch=32,
    reloads=12,
)

CPU = Settings(
    device="cpu",
    networks=("squeezenet1_1", "squeezenet1_0", "resnet18"),
    image_side=32,
    max_batch=2,
    tolerance=1e-3,
    trials=3,
    trial_s=0.5,
    rounds=1,
    turn_s=1,
    trained="stand-in",
    training_batch=4,
    reloads=1,
)

BY_DEVICE = {settings.device: settings for settings in (GPU, CPU)}
