"""One small language model, trained in the usual ways. Each job gives its true steps and roles."""

import contextlib
import functools
import os
import sys

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from truth import Truth, finish, run_each

WORDS, WIDTH, BATCH, LENGTH, STEPS = 3000, 384, 6, 100, 4


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.mix = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )

    def forward(self, x):
        x = x + self.mix(self.norm(x))
        return x + self.mlp(x)


class Model(nn.Module):
    def __init__(self, checkpoints=False):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.layers = nn.ModuleList(Layer() for _ in range(4))
        self.head = nn.Linear(WIDTH, WORDS)
        self.checkpoints = checkpoints
        self.on_middle = None

    def forward(self, tokens):
        x = self.embedding(tokens)
        for index, layer in enumerate(self.layers):
            x = checkpoint(layer, x, use_reentrant=False) if self.checkpoints else layer(x)
            if index == 1 and self.on_middle:
                self.on_middle(x)
        return self.head(x)


class LowRank(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base
        self.down = nn.Parameter(torch.randn(base.in_features, 48, device="cuda"))
        self.up = nn.Parameter(torch.zeros(48, base.out_features, device="cuda"))

    def forward(self, x):
        return self.base(x) + x @ self.down @ self.up


def tokens():
    return torch.randint(WORDS, (BATCH, LENGTH))


def train(model, *, micro_batches=1, autocast=False, call=None, truth=None, **options):
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    truth = truth or Truth()
    truth.model, truth.optimizer = model, torch.optim.AdamW(trained, **options)
    if not hasattr(call, "_torchdynamo_orig_callable") and not hasattr(call, "_orig_mod"):
        model.on_middle = functools.partial(truth.point_at_gradient_of, name="in backward")
    for step in range(STEPS):
        for micro_batch in range(micro_batches):
            truth.is_on = step == 2 and micro_batch == micro_batches - 1
            batch = tokens().cuda()
            truth.note("other", batch)
            with truth.saving(), torch.autocast("cuda", torch.bfloat16, enabled=autocast):
                logits = (model if call is None else call)(batch)
                loss = functional.cross_entropy(logits.flatten(0, 1), batch.flatten())
            truth.note("activations", logits, loss)
            if model.on_middle is None:
                truth.point_at_gradient_of(logits, "in backward")
            truth.point("after forward")
            loss.backward()
            truth.point("after backward")
        truth.optimizer.step()
        truth.point("after optimizer")
        truth.optimizer.zero_grad()
    return STEPS, truth.points


def lora():
    model = Model().cuda().requires_grad_(False)
    for layer in model.layers:
        layer.mix = LowRank(layer.mix)
    return train(model)


def compiled():
    model = Model().cuda()
    return train(model, call=torch.compile(model))


def compiled_function():
    model = Model().cuda()
    return train(model, call=torch.compile(lambda batch: model(batch)))


def ddp():
    model, truth = Model().cuda(), Truth()
    wrapped = nn.parallel.DistributedDataParallel(model)

    def reduce(_state, bucket):
        truth.note("gradients", bucket.buffer())
        future = torch.distributed.all_reduce(bucket.buffer(), async_op=True).get_future()
        return future.then(lambda done: done.value()[0])

    wrapped.register_comm_hook(None, reduce)
    return train(model, call=wrapped, truth=truth)


class ShardedTruth(Truth):
    """FSDP2 keeps what it has gathered, and what it is reducing, in its own state."""

    def point(self, name):
        for module in self.model.modules() if self.is_on else ():
            if not hasattr(module, "_get_fsdp_state"):
                continue
            state = module._get_fsdp_state()
            for group in getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]:
                for each in group.fsdp_params:
                    gathered = getattr(each, "all_gather_outputs", None) or [each.all_gather_output]
                    self.note("parameters", *gathered)
                    self.note("gradients", each._unsharded_param.grad)
                if group._all_gather_result:
                    self.note("parameters", group._all_gather_result.all_gather_output)
            shared = state._comm_ctx
            if shared.all_gather_state:
                self.note("parameters", shared.all_gather_state.all_gather_result.all_gather_output)
            reducing = getattr(shared, "reduce_scatter_states", None)
            for each in filter(None, reducing or [getattr(shared, "reduce_scatter_state", None)]):
                self.note("gradients", each.reduce_scatter_input)
        super().point(name)


def fsdp2():
    from torch.distributed._composable.fsdp import fully_shard

    model = Model()
    for part in (*model.layers, model):
        fully_shard(part)
    return train(model, truth=ShardedTruth())


def trainer():
    import transformers

    config = transformers.LlamaConfig(
        vocab_size=WORDS,
        hidden_size=WIDTH,
        intermediate_size=4 * WIDTH,
        num_hidden_layers=4,
        num_attention_heads=6,
        use_cache=False,
    )
    model = transformers.LlamaForCausalLM(config)
    truth = Truth(model)
    model.model.layers[1].register_forward_hook(
        lambda _layer, _inputs, output: truth.point_at_gradient_of(output, "in backward")
    )

    class Watched(transformers.Trainer):
        def compute_loss(self, model, inputs, **options):
            truth.optimizer = self.optimizer
            truth.is_on = self.state.global_step == 2 and model.training
            truth.note("other", *inputs.values())
            with truth.saving():
                loss = super().compute_loss(model, inputs, **options)
            truth.point("after forward")
            return loss

    class Points(transformers.TrainerCallback):
        def on_pre_optimizer_step(self, *_arguments, **_options):
            truth.point("after backward")

        def on_optimizer_step(self, *_arguments, **_options):
            truth.point("after optimizer")

    rows = [{"input_ids": row, "labels": row} for _ in range(2 * STEPS) for row in tokens()]
    arguments = transformers.TrainingArguments(
        output_dir=os.environ["TRUTH_FOLDER"] + "/trainer",
        per_device_train_batch_size=BATCH,
        max_steps=STEPS,
        eval_strategy="steps",
        eval_steps=2,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        bf16=True,
    )
    Watched(model, arguments, train_dataset=rows, eval_dataset=rows, callbacks=[Points()]).train()
    return STEPS, truth.points


def lightning():
    import lightning as pl

    truth = Truth()

    class Module(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = truth.model = Model()
            self.net.on_middle = functools.partial(truth.point_at_gradient_of, name="in backward")

        def loss(self, batch):
            return functional.cross_entropy(self.net(batch).flatten(0, 1), batch.flatten())

        def training_step(self, batch):
            truth.is_on = self.global_step == 2
            truth.note("other", batch)
            with truth.saving():
                loss = self.loss(batch)
            truth.point("after forward")
            return loss

        def validation_step(self, batch):
            truth.is_on = False
            self.loss(batch)

        def on_after_backward(self):
            truth.point("after backward")

        def on_train_batch_end(self, *_arguments):
            truth.point("after optimizer")

        def configure_optimizers(self):
            truth.optimizer = torch.optim.AdamW(self.parameters())
            return truth.optimizer

    loader = torch.utils.data.DataLoader([tokens() for _ in range(STEPS)], batch_size=None)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    pl.Trainer(max_epochs=1, devices=1, accelerator="cuda", **quiet).fit(Module(), loader, loader)
    return STEPS, truth.points


JOBS = {
    "plain": lambda: train(Model().cuda()),
    "bf16_fused": lambda: train(Model().cuda(), autocast=True, fused=True),
    "checkpointing": lambda: train(Model(checkpoints=True).cuda()),
    "accumulation": lambda: train(Model().cuda(), micro_batches=3),
    **{
        job.__name__: job
        for job in (lora, compiled, compiled_function, trainer, lightning, ddp, fsdp2)
    },
}

if __name__ == "__main__":
    if "RANK" in os.environ:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        torch.distributed.init_process_group("nccl")
        with contextlib.ExitStack() as stack:
            stack.callback(torch.distributed.destroy_process_group)
            finish(sys.argv[1], *JOBS[sys.argv[1]]())
    else:
        import torch._dynamo  # every optimizer needs it, and it takes seconds

        run_each(JOBS)
