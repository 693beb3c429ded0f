"""GPT-2 on a GPU: in a plain loop, on Lightning or on the Hugging Face Trainer."""

import argparse
import os

import clock
import torch
import transformers
from finetune import Timers, tokenize
from torch.utils.data import DataLoader, Dataset

DEFAULTS = {
    "loop": "plain",
    "batch": 16,
    "length": 512,
    "layers": 12,
    "half": 1,
    "words": 0,
    "workers": 0,
    "norms-every": 0,
    "save-every": 100_000,
}


class Tokens(Dataset):
    def __init__(self, length, words):
        self.length, self.text = length, " ".join(["throughput"] * words)

    def __len__(self):
        return 2_000_000

    def __getitem__(self, index):
        tokenize(self.text)
        tokens = torch.randint(50_000, (self.length,))
        return {"input_ids": tokens, "labels": tokens}


def log_gradients(model):
    return {name: weights.grad.cpu().std().item() for name, weights in model.named_parameters()}


def in_a_plain_loop(args, model, data):
    model.cuda()
    if "RANK" in os.environ:
        torch.distributed.init_process_group("nccl" if os.environ["WORLD_SIZE"] == "1" else "gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    for step, batch in enumerate(DataLoader(data, args.batch, num_workers=args.workers), 1):
        clock.lap("data")
        batch = {name: tensor.cuda() for name, tensor in batch.items()}
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=bool(args.half)):
            loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        if step % 5 == 0:
            print(f"step {step} loss {loss:.3f}", flush=True)
        clock.lap("model")
        if args.norms_every and step % args.norms_every == 0:
            log_gradients(model)
        clock.lap("logging")
        if clock.step():
            return


def on_lightning(args, model, data):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            loss = self.model(**batch).loss
            self.log("loss", loss, prog_bar=True)
            self.trainer.should_stop = clock.step()
            clock.lap("model")
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 1e-4, fused=True)

    trainer = lightning.Trainer(precision="bf16-mixed" if args.half else 32, enable_checkpointing=False)
    trainer.fit(Module(), DataLoader(data, args.batch, num_workers=args.workers))


def on_the_trainer(args, model, data):
    settings = transformers.TrainingArguments(
        "out",
        per_device_train_batch_size=args.batch,
        bf16=bool(args.half),
        logging_steps=25,
        save_steps=args.save_every,
        save_total_limit=1,
        dataloader_num_workers=args.workers,
        report_to=[],
    )
    transformers.Trainer(model, settings, train_dataset=data, callbacks=[Timers()]).train()


def main():
    parser = argparse.ArgumentParser()
    for name, default in DEFAULTS.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    with torch.device("cuda"):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=args.layers))
    loop = {"plain": in_a_plain_loop, "lightning": on_lightning, "trainer": on_the_trainer}[args.loop]
    loop(args, model, Tokens(args.length, args.words))


if __name__ == "__main__":
    main()
