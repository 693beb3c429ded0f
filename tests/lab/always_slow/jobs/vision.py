"""A ResNet on a GPU, in a plain PyTorch loop. Its options turn on what people add to one."""

import argparse
import io
import itertools
import os
import time

import clock
import photos
import torch
import torchvision
from PIL import Image
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2
from tqdm import tqdm

DEFAULTS = {
    "network": "resnet50",
    "device": "cuda",
    "batch": 128,
    "size": 224,
    # Without a side, the batches are made beforehand.
    "side": 0,
    "workers": 0,
    "pin": 1,
    "half": 1,
    "loss-every": 1,
    "save-every": 0,
    "eval-every": 0,
    "empty-every": 0,
    "pairs": 0,
}


class Jpegs(Dataset):
    def __init__(self, side, size):
        self.files = [photos.make_jpeg(side) for _ in range(8)]
        self.crop = v2.Compose([v2.RandomResizedCrop(size), v2.RandomHorizontalFlip(), v2.PILToTensor()])

    def __len__(self):
        return 2_000_000

    def __getitem__(self, index):
        if os.path.exists("slow"):
            time.sleep(0.02)
        image = Image.open(io.BytesIO(self.files[index % len(self.files)]))
        return self.crop(image), index % photos.CLASSES


def made_beforehand(args):
    images = torch.randint(256, (args.batch, 3, args.size, args.size), dtype=torch.uint8)
    batch = images, torch.randint(photos.CLASSES, (args.batch,))
    return itertools.repeat([each.pin_memory() for each in batch] if args.pin else batch)


def count_pairs(count):
    return sum(a < b for a, b in itertools.combinations(range(count), 2))


def save_state(model, optimizer):
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "last.pt")


def validate(model, images, labels):
    with torch.no_grad():
        return sum(cross_entropy(model(images), labels).item() for _ in range(40))


def train(args, model, loader):
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    bar = tqdm(total=100_000)
    for step, (images, labels) in enumerate(loader, 1):
        clock.lap("data")
        images = images.to(args.device, non_blocking=bool(args.pin)) / 255
        labels = labels.to(args.device, non_blocking=bool(args.pin))
        optimizer.zero_grad()
        with torch.autocast(args.device, torch.bfloat16, enabled=bool(args.half)):
            loss = cross_entropy(model(images.contiguous(memory_format=torch.channels_last)), labels)
        loss.backward()
        optimizer.step()
        clock.lap("model")
        count_pairs(args.pairs)
        clock.lap("other")
        if step % args.loss_every == 0:
            bar.set_postfix(loss=loss.item(), refresh=False)
        bar.update()
        clock.lap("model")
        if args.eval_every and step % args.eval_every == 0:
            validate(model, images, labels)
        clock.lap("evaluation")
        if args.save_every and step % args.save_every == 0:
            save_state(model, optimizer)
        clock.lap("checkpoint")
        if args.empty_every and step % args.empty_every == 0:
            torch.cuda.empty_cache()
        clock.lap("other")
        if clock.step():
            return


def main():
    parser = argparse.ArgumentParser()
    for name, default in DEFAULTS.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    model = torchvision.models.get_model(args.network).to(args.device, memory_format=torch.channels_last)
    if args.side:
        data = Jpegs(args.side, args.size)
        train(args, model, DataLoader(data, args.batch, num_workers=args.workers, pin_memory=bool(args.pin)))
    else:
        train(args, model, made_beforehand(args))


if __name__ == "__main__":
    main()
