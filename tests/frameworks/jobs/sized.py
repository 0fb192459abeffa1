"""Trains a model of some kind at some batch size."""

import argparse
import os

import torch

SHAPES = {"small": (8192, 512, 1408, 4, 8, 2), "8b": (128256, 4096, 14336, 32, 32, 8)}

parser = argparse.ArgumentParser()
parser.add_argument("kind", choices=["full", "lora", "convnet", "fsdp2"])
parser.add_argument("batch", type=int)
parser.add_argument("--shape", choices=SHAPES, default="small")
parser.add_argument("--steps", type=int, default=8)
options = parser.parse_args()


def llama():
    import transformers

    vocabulary, width, inner, layers, heads, key_heads = SHAPES[options.shape]
    config = transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        use_cache=False,
    )
    with torch.device("meta" if options.kind == "fsdp2" else "cuda"):
        model = transformers.LlamaForCausalLM(config)
    if options.kind == "lora":
        import peft

        model = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj", "v_proj"]))
    if options.kind == "fsdp2":
        from torch.distributed.fsdp import fully_shard

        for part in (*model.model.layers, model):
            fully_shard(part)
        model.to_empty(device="cuda")
    tokens = torch.ones(options.batch, 256, dtype=torch.long)
    return model, lambda: model(tokens.cuda(), labels=tokens.cuda()).loss


def convnet():
    import torchvision

    model = torchvision.models.resnet18().cuda()
    return model, lambda: model(torch.randn(options.batch, 3, 128, 128, device="cuda")).sum()


if options.kind == "fsdp2":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
model, loss_of_batch = convnet() if options.kind == "convnet" else llama()
optimizer = torch.optim.AdamW(each for each in model.parameters() if each.requires_grad)
for _ in range(options.steps):
    loss_of_batch().backward()
    optimizer.step()
    optimizer.zero_grad()
