"""DANN as each toolkit's users write it, on one network. peers.py runs this file, in the peers' environment too.

Usage: python benchmarks/contenders.py NAME MODEL SOURCE TARGET [options]

It prints a line of JSON after each step, or with --score-every after that many seconds of training.
"""

import argparse
import itertools
import json
import math
import tempfile
import time
from collections.abc import Callable, Iterator

import timm
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

WIDTH, SIZE, LR = 256, 224, 1e-4
TO_TENSOR = [transforms.ToTensor(), transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
TRAINING = transforms.Compose([transforms.RandomResizedCrop(SIZE, (0.56, 1)), *TO_TENSOR])
SCORING = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(SIZE), *TO_TENSOR])


class Finished(BaseException):
    pass


class Clock:
    """Counts training time alone, and ends the contender when its steps or seconds are spent."""

    def __init__(self, job: argparse.Namespace) -> None:
        self.job, self.steps, self.seconds, self.scores, self.last = job, 0, 0.0, 0, time.monotonic()

    def tick(self, model: nn.Module | None = None) -> None:
        if self.job.device == "cuda":
            torch.cuda.synchronize()
        self.steps, self.seconds = self.steps + 1, self.seconds + time.monotonic() - self.last
        line, every = {"step": self.steps, "seconds": self.seconds}, self.job.score_every
        over = self.steps == self.job.steps or self.seconds >= self.job.seconds
        if every and (over or self.seconds >= every * (self.scores + 1)):
            line["accuracy"], self.scores = self.accuracy(model), self.scores + 1
        print(json.dumps(line), flush=True)
        if over:
            raise Finished
        self.last = time.monotonic()

    @torch.no_grad()
    def accuracy(self, model: nn.Module) -> float:
        images, device = datasets.ImageFolder(self.job.target, SCORING), self.job.device
        model.eval()
        right = sum(int((model(x.to(device)).argmax(1).cpu() == y).sum()) for x, y in DataLoader(images, 8))
        model.train()
        return 100 * right / len(images)


def networks(job: argparse.Namespace) -> tuple[nn.Module, nn.Module, nn.Module]:
    """The encoder, head and discriminator that adakit builds for a timm model and --disc mlp."""
    trunk = timm.create_model(job.model, pretrained=job.pretrained, num_classes=0)
    encoder = nn.Sequential(trunk, nn.Linear(trunk.num_features, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU())
    head = nn.Linear(WIDTH, len(datasets.ImageFolder(job.source).classes))
    judge = nn.Sequential(nn.Linear(WIDTH, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 1))
    return encoder.to(job.device), head.to(job.device), judge.to(job.device)


def loader_options(job: argparse.Namespace) -> dict:
    return {"num_workers": job.workers, "pin_memory": job.device == "cuda"}


def reversed_gradient(features: torch.Tensor) -> torch.Tensor:
    return 2 * features.detach() - features


def plain(job: argparse.Namespace, ready: bool = False) -> None:
    def batches(folder: str) -> Iterator[list[torch.Tensor]]:
        loader = DataLoader(datasets.ImageFolder(folder, TRAINING), job.batch, True, drop_last=True, **options)
        while True:
            yield from loader

    options, (encoder, head, judge) = loader_options(job), networks(job)
    pairs = zip(batches(job.source), batches(job.target), strict=True)
    inputs = ((torch.cat([x, other]).to(job.device), y.to(job.device)) for (x, y), (other, _) in pairs)
    if ready:
        images, labels = next(inputs)
        inputs = itertools.repeat((images.contiguous(memory_format=torch.channels_last), labels))
        encoder.to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(nn.ModuleList([encoder, head, judge]).parameters(), LR, fused=ready)
    domains, clock = (torch.arange(2 * job.batch, device=job.device) < job.batch).float()[:, None], Clock(job)
    for images, labels in inputs:
        features = encoder(images)
        loss = F.cross_entropy(head(features[: job.batch]), labels)
        (loss + F.binary_cross_entropy_with_logits(judge(reversed_gradient(features)), domains)).backward()
        optimiser.step()
        optimiser.zero_grad()
        clock.tick(nn.Sequential(encoder, head))


def bare(job: argparse.Namespace) -> None:
    """No data loading, channels-last and a fused optimiser."""
    plain(job, ready=True)


def pytorch_adapt(job: argparse.Namespace) -> None:
    parts = networks(job)
    _dann_hook(job, *parts, [torch.optim.Adam(part.parameters(), LR) for part in parts], TRAINING)


def tllib_recipe(job: argparse.Namespace) -> None:
    """pytorch-adapt with the discriminator, optimiser, schedules and crops of TLlib's DANN example.

    The discriminator has no BatchNorm: pytorch-adapt gives it each domain apart, so that would hide the domain from it.
    """

    class WarmStart(nn.Module):
        def forward(self, features: torch.Tensor) -> torch.Tensor:
            weight = math.tanh(schedule.last_epoch / 2000)
            return features.detach().lerp(features, weight)

    def hidden(inputs: int) -> nn.Module:
        return nn.Sequential(nn.Linear(inputs, 1024), nn.ReLU())

    encoder, head, _ = networks(job)
    judge = nn.Sequential(WarmStart(), hidden(WIDTH), hidden(1024), nn.Linear(1024, 1)).to(job.device)
    new = nn.ModuleList([encoder[1:], head, judge]).parameters()
    groups = [{"params": encoder[0].parameters(), "lr": 0.001}, {"params": new, "lr": 0.01}]
    optimiser = torch.optim.SGD(groups, momentum=0.9, weight_decay=1e-3, nesterov=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: (1 + 0.001 * step) ** -0.75)
    crops = [transforms.Resize(256), transforms.RandomResizedCrop(SIZE), transforms.RandomHorizontalFlip()]
    _dann_hook(job, encoder, head, judge, [optimiser], transforms.Compose([*crops, *TO_TENSOR]), schedule.step)


def _dann_hook(
    job: argparse.Namespace, encoder: nn.Module, head: nn.Module, judge: nn.Module, optimisers: list,
    transform: Callable, after_step: Callable = lambda: None,
) -> None:  # fmt: skip
    from pytorch_adapt.datasets import CombinedSourceAndTargetDataset, SourceDataset, TargetDataset
    from pytorch_adapt.hooks import DANNHook
    from pytorch_adapt.utils.common_functions import batch_to_device

    models, hook = {"G": encoder, "C": head, "D": nn.Sequential(judge, nn.Flatten(0))}, DANNHook(optimisers)
    source, target = (datasets.ImageFolder(folder, transform) for folder in (job.source, job.target))
    both = CombinedSourceAndTargetDataset(SourceDataset(source), TargetDataset(target))
    loader, clock = DataLoader(both, job.batch, True, drop_last=True, **loader_options(job)), Clock(job)
    for batch in itertools.chain.from_iterable(itertools.repeat(loader)):
        hook(models | batch_to_device(batch, job.device))
        after_step()
        clock.tick(nn.Sequential(encoder, head))


def skada(job: argparse.Namespace) -> None:
    """It takes arrays, so its images are decoded before the clock starts."""
    from skada.deep import DANN
    from skorch.callbacks import Callback

    class Reverse(nn.Module):  # skada's own discriminator passes no gradient
        def forward(self, features: torch.Tensor) -> torch.Tensor:
            return reversed_gradient(features)

    class Tick(Callback):
        def on_batch_end(self, net: object, **_: object) -> None:
            clock.tick(model)

    encoder, head, judge = networks(job)
    source, target = (datasets.ImageFolder(folder, TRAINING) for folder in (job.source, job.target))
    images = torch.stack([image for own in (source, target) for image, _ in own]).numpy()
    labels = torch.tensor(source.targets + [-1] * len(target))
    model = nn.Sequential(encoder, head)
    net = DANN(
        model, "0", domain_classifier=nn.Sequential(Reverse(), judge, nn.Sigmoid(), nn.Flatten(0)), train_split=None,
        batch_size=job.batch, max_epochs=10**6, optimizer=torch.optim.Adam, lr=LR, device=job.device,
        callbacks=[Tick()], verbose=0,
    )  # fmt: skip
    clock = Clock(job)
    net.fit(images, labels.numpy(), sample_domain=torch.where(labels < 0, -1, 1).numpy())


def each_adversarial_step(call: Callable[[], None]) -> object:
    from adakit import Callback

    class Tick(Callback):
        def on_phase(self, name: str, done: int, total: int) -> None:
            self.phase = name

        def on_progress(self, done: int) -> None:
            if self.phase == "adversarial":
                call()

    return Tick()


def adakit(job: argparse.Namespace) -> None:
    import adakit
    from adakit.features import feeds
    from adakit.runtime.allocator import reuse_freed_memory

    reuse_freed_memory()  # as the `adakit` program does
    feeds._DECODED_IN_ALL = 0  # so that every step decodes, as the peers' do and as on a very large data set

    with tempfile.TemporaryDirectory() as out:
        adakit.run(
            source=job.source, target=job.target, backbone=f"timm:{job.model}", pretrained=job.pretrained,
            freeze="none", batchnorm="train", image_size=SIZE, loss="grl", disc="mlp", augment="plain",
            batch_size=job.batch, steps=job.steps, warmup_steps=0, validator="source", device=job.device, out=out,
            callbacks=[each_adversarial_step(Clock(job).tick)],
        )  # fmt: skip


CONTENDERS = {each.__name__: each for each in (adakit, bare, plain, pytorch_adapt, tllib_recipe, skada)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=CONTENDERS)
    for name in ("model", "source", "target"):
        parser.add_argument(name)
    parser.add_argument("--pretrained", action="store_true")
    for name, default in {"batch": 16, "steps": 0, "seconds": 1e9, "score-every": 0.0, "workers": 0}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--device", default="cpu")
    job = parser.parse_args()
    torch.manual_seed(0)
    try:
        CONTENDERS[job.name](job)
    except Finished:
        on_gpu = torch.cuda.max_memory_allocated() / 1e9 if job.device == "cuda" else None
        print(json.dumps({"gpu_gigabytes": on_gpu}))


if __name__ == "__main__":
    main()
